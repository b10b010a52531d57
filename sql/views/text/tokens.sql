-- One token of a corpus's vocabulary.
-- Key: corpus, token
-- token: Its id.
-- text: Its text, with the bytes of a partial character as \xNN.
-- bytes: Its exact bytes.
SELECT corpus, token, text, bytes FROM stored.tokens
