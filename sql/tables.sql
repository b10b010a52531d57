-- The stored format. A run keeps each table that it writes as Parquet files in a folder of the
-- table's name, with a `run` column in front. `directions` is a Lance table instead.
-- SQL reaches the rows of all shown runs as `stored.<table>`.

-- Not on disk: one row for each run's manifest.
CREATE TABLE manifests (
    kind VARCHAR, version INTEGER, corpus VARCHAR, model VARCHAR, spec JSON, inputs JSON,
    facts JSON, bytes BIGINT, created_at TIMESTAMP, chosen_at TIMESTAMP, supporting BOOLEAN,
    precedence BIGINT, settings VARCHAR, bos BOOLEAN, dtype VARCHAR, shown BOOLEAN,
    correction VARCHAR, command VARCHAR
);

-- Not on disk: what the queries of sql/claims give the macro `verdicts`, which explains the columns.
CREATE TABLE claims (
    question VARCHAR, chart VARCHAR, claim VARCHAR, subject VARCHAR, asserts VARCHAR,
    quantity VARCHAR, value DOUBLE, aim DOUBLE, merit DOUBLE, turn INTEGER, choices BIGINT,
    groups BIGINT, units VARCHAR, needs VARCHAR,
    controls STRUCT(name VARCHAR, value DOUBLE, lead DOUBLE, low DOUBLE, high DOUBLE, draws BIGINT, is_nothing BOOLEAN)[]
);

-- ingest
CREATE TABLE sequences (
    sequence BIGINT, document BIGINT, start INTEGER, source VARCHAR, subset VARCHAR,
    split VARCHAR, tokens INTEGER[]
);
CREATE TABLE tokens (token INTEGER, text VARCHAR, bytes BLOB);
-- Text only. A corpus that lacks these two gets them from a run of the kind `documents`.
-- `last_token` counts from the document's start, and `fields` and `labels` are JSON objects.
CREATE TABLE documents (
    document BIGINT, source VARCHAR, record BIGINT, split VARCHAR, fields VARCHAR,
    text_hash UBIGINT, length BIGINT, cut BOOLEAN
);
CREATE TABLE words (document BIGINT, word INTEGER, text VARCHAR, last_token BIGINT, labels VARCHAR);
-- Tasks only. `given` is the row before it was tokenized, as JSON.
CREATE TABLE task_items (
    document BIGINT, prompt INTEGER[], counterfactual INTEGER[], answers INTEGER[][],
    foils INTEGER[][], reason VARCHAR, given VARCHAR
);
-- `start` and `stop` count a document's tokens. `kind` is named, between, or turn for a
-- conversation's turn that named spans lie inside.
CREATE TABLE spans (
    document BIGINT, side VARCHAR, span VARCHAR, start INTEGER, stop INTEGER, text VARCHAR,
    first_character BIGINT, kind VARCHAR
);
-- Under --chat-template, unless the corpus is a task. Both columns hold JSON.
CREATE TABLE conversations (document BIGINT, turns VARCHAR, tools VARCHAR);
-- Games only. Bit s of `squares` says that square s (a1, b1, ... h8) holds the piece.
CREATE TABLE boards (sequence BIGINT, position INTEGER, piece INTEGER, squares UBIGINT);
CREATE TABLE board_names (piece INTEGER, square INTEGER, property VARCHAR);

-- train, beside the files config.json and model.safetensors
CREATE TABLE training_losses (games BIGINT, loss DOUBLE, validation_legal_rate DOUBLE);

-- legal
CREATE TABLE predicted_moves (sequence BIGINT, position INTEGER, move VARCHAR, legal BOOLEAN);

-- count
CREATE TABLE unigram_counts (token INTEGER, count BIGINT, frequency DOUBLE, rank BIGINT);
CREATE TABLE bigram_counts (a INTEGER, b INTEGER, count BIGINT, frequency DOUBLE, rank BIGINT);
CREATE TABLE trigram_counts (
    a INTEGER, b INTEGER, c INTEGER, count BIGINT, frequency DOUBLE, rank BIGINT
);

-- embed, beside a Lance table `embeddings` of token and vector
CREATE TABLE embedding_norms (token INTEGER, norm DOUBLE);

-- advantage
CREATE TABLE advantages (method VARCHAR, a INTEGER, b INTEGER, unweighted DOUBLE);
CREATE TABLE consequents (
    a INTEGER, b INTEGER, c INTEGER, rank INTEGER, logprob DOUBLE, log_ratio DOUBLE
);

-- define
CREATE TABLE defined_positions (feature VARCHAR, sequence BIGINT, position INTEGER);

-- sample. `slot` numbers a run's features, and `row` its places to capture.
CREATE TABLE features (
    slot INTEGER, feature VARCHAR, kind VARCHAR, a INTEGER, b INTEGER, text VARCHAR,
    count BIGINT, reason VARCHAR
);
CREATE TABLE set_sizes (slot INTEGER, split VARCHAR, role VARCHAR, rows BIGINT, swapped BIGINT);
CREATE TABLE rows (
    row BIGINT, split VARCHAR, in_sample BOOLEAN, document BIGINT, sequence BIGINT,
    position INTEGER, start INTEGER, swap_position INTEGER, swap_token INTEGER,
    a INTEGER, b INTEGER
);
CREATE TABLE probing_rows (slot INTEGER, split VARCHAR, role VARCHAR, turn INTEGER, row BIGINT);
CREATE TABLE labels (row BIGINT, slot INTEGER);
CREATE TABLE unscored_rows (row BIGINT);

-- capture, beside a Lance table `activations_<site>` of row, sequence, position and vector
CREATE TABLE captured_sites (sample VARCHAR, site VARCHAR, depth INTEGER);

-- probe
CREATE TABLE probe_settings (
    sample VARCHAR, site VARCHAR, depth INTEGER, width INTEGER, context VARCHAR,
    negatives VARCHAR, control VARCHAR
);
CREATE TABLE directions (
    feature VARCHAR, a INTEGER, b INTEGER, kind VARCHAR, vector FLOAT[], bias DOUBLE,
    dictionary VARCHAR, latent INTEGER
);
CREATE TABLE fits (
    feature VARCHAR, positives BIGINT, negatives BIGINT, mined BIGINT, iterations INTEGER,
    converged BOOLEAN, loss DOUBLE
);
CREATE TABLE scores (
    feature VARCHAR, eval_set VARCHAR, rows BIGINT, positives BIGINT, documents BIGINT,
    true_positives BIGINT, false_positives BIGINT, auc_pr DOUBLE, auc_pr_error DOUBLE,
    f1_low DOUBLE, f1_high DOUBLE, entropy DOUBLE, cross_entropy DOUBLE, probing_recall DOUBLE
);
CREATE TABLE spectra (features BIGINT, effective_rank DOUBLE);

-- pooled has only a Lance table `activations_<site>` for each site.

-- labels, beside the probe's `directions`. Its settings are the run's spec.
CREATE TABLE label_scores (
    control VARCHAR, seed INTEGER, metric VARCHAR, value DOUBLE, low DOUBLE, high DOUBLE, n BIGINT,
    difference DOUBLE, difference_low DOUBLE, difference_high DOUBLE, groups BIGINT, negatives BIGINT
);
CREATE TABLE label_curves (control VARCHAR, seed INTEGER, fpr DOUBLE, false_alarms DOUBLE, recall DOUBLE);
CREATE TABLE label_predictions (
    seed INTEGER, document BIGINT, sequence BIGINT, position INTEGER, fold INTEGER, truth VARCHAR,
    predicted VARCHAR, score DOUBLE, passage VARCHAR, flagged BOOLEAN
);
-- The training rows, where the test rows are separate ones.
CREATE TABLE fitted_rows (
    seed INTEGER, document BIGINT, sequence BIGINT, position INTEGER, fold INTEGER, truth VARCHAR
);
CREATE TABLE label_units (seed INTEGER, unit INTEGER, class VARCHAR, weight DOUBLE);

-- trace. Runs that agree in a signal's `definition` measured the same thing.
CREATE TABLE traced_signals (
    signal VARCHAR, kind VARCHAR, site VARCHAR, depth INTEGER, definition VARCHAR, source VARCHAR
);
CREATE TABLE signal_values (signal VARCHAR, sequence BIGINT, position INTEGER, value FLOAT);
-- trace and ablation
CREATE TABLE read_sequences (sequence BIGINT, document BIGINT, split VARCHAR, length BIGINT);

-- top
CREATE TABLE top_activations (
    site VARCHAR, dictionary VARCHAR, unit INTEGER, rank INTEGER, sequence BIGINT, position INTEGER,
    value FLOAT
);
CREATE TABLE unit_statistics (
    site VARCHAR, depth INTEGER, dictionary VARCHAR, unit INTEGER, signal VARCHAR, mean DOUBLE,
    sd DOUBLE, active DOUBLE, highest FLOAT, positions BIGINT
);

-- rows has only the table `rows`, as a sample does.

-- explain. Sums of squares over a test document: around the test mean, and around the prediction.
CREATE TABLE ngram_errors (
    signal VARCHAR, explained_by VARCHAR, document BIGINT, positions BIGINT, total DOUBLE, error DOUBLE
);

-- ablation
CREATE TABLE ablated_signals (
    signal VARCHAR, kind VARCHAR, site VARCHAR, depth INTEGER, definition VARCHAR, setting VARCHAR,
    value DOUBLE, random_direction FLOAT[], source VARCHAR, in_sample BOOLEAN
);

-- pair_design. `beside` names the bigram for which an unattested pair was drawn.
CREATE TABLE pair_references (role VARCHAR, item INTEGER, tokens INTEGER[]);
CREATE TABLE chosen_pairs (
    feature VARCHAR, a INTEGER, b INTEGER, text VARCHAR, count BIGINT, rank BIGINT, beside VARCHAR
);

-- pair_pass has only a Lance table `codes_<depth>` of reliability and vector for each depth.

-- pairs, beside the bigrams' codes in `directions`
CREATE TABLE pair_codes (
    feature VARCHAR, a INTEGER, b INTEGER, text VARCHAR, count BIGINT, rank BIGINT, beside VARCHAR,
    norm DOUBLE, reliability DOUBLE, is_distinct BOOLEAN
);
CREATE TABLE pair_variance (first DOUBLE, second DOUBLE, pair DOUBLE, context DOUBLE);
CREATE TABLE pair_layouts (
    codes VARCHAR, directions BIGINT, effective_rank DOUBLE, rms_cosine DOUBLE, dimensionality DOUBLE
);

-- pair_removal
CREATE TABLE pair_removals (
    feature VARCHAR, edit VARCHAR, document BIGINT, sequence BIGINT, position INTEGER, loss DOUBLE,
    change DOUBLE
);

-- geometry. `estimate` is all, for the probe's own direction, or half-1 or half-2.
CREATE TABLE geometry_settings (probes VARCHAR, neighbours INTEGER, equal_positives INTEGER);
CREATE TABLE dimensionalities (
    feature VARCHAR, estimate VARCHAR, normalised DOUBLE, unnormalised DOUBLE
);
CREATE TABLE half_cosines (feature VARCHAR, cosine DOUBLE);
CREATE TABLE subsamples (size INTEGER, repeat INTEGER, feature VARCHAR, normalised DOUBLE);
CREATE TABLE cosine_counts (
    cosine DOUBLE, pairs BIGINT, sharing_a_token BIGINT, embedding_similar BIGINT,
    random_pairs BIGINT
);
CREATE TABLE close_pairs (feature VARCHAR, other VARCHAR, cosine DOUBLE, embedding_similar BOOLEAN);

-- simulate
CREATE TABLE random_cosines (d INTEGER, cosine DOUBLE, vectors BIGINT);
CREATE TABLE random_maxima (simulation VARCHAR, d INTEGER, m INTEGER, repeat INTEGER, cosine DOUBLE);
CREATE TABLE bindings (
    d INTEGER, m INTEGER, repeat INTEGER, k INTEGER, weakest_present DOUBLE, strongest_absent DOUBLE
);

-- every usage experiment
CREATE TABLE usage_features (
    experiment VARCHAR, feature VARCHAR, a INTEGER, b INTEGER, text VARCHAR, site VARCHAR,
    depth INTEGER, negatives VARCHAR, targets VARCHAR, target INTEGER, reason VARCHAR
);

-- direction_windows, beside a Lance table `positives` of feature and vector
CREATE TABLE direction_windows (
    feature VARCHAR, split VARCHAR, role VARCHAR, sequence BIGINT, position INTEGER, start INTEGER,
    next INTEGER, value FLOAT
);

-- addition
CREATE TABLE additions (
    feature VARCHAR, vector_kind VARCHAR, draw INTEGER, norm DOUBLE, sequence BIGINT,
    position INTEGER, logprob DOUBLE, rank INTEGER
);

-- erasure
CREATE TABLE erasers (
    feature VARCHAR, rows BIGINT, mean_gap DOUBLE,
    proj_left DOUBLE[], proj_right DOUBLE[], bias DOUBLE[]
);
CREATE TABLE erasure_scores (
    feature VARCHAR, eraser_rows BIGINT, retrain_rows BIGINT, validation_rows BIGINT,
    training_f1 DOUBLE, validation_f1 DOUBLE
);

-- recovery
CREATE TABLE recoveries (
    feature VARCHAR, condition VARCHAR, read_site VARCHAR, read_depth INTEGER, eval_set VARCHAR,
    positives BIGINT, true_positives BIGINT, false_positives BIGINT
);

-- tuned_lens, beside a file translator-<depth>.safetensors for each depth
CREATE TABLE lens_scores (
    depth INTEGER, tuned_kl DOUBLE, logit_kl DOUBLE, positions BIGINT, steps INTEGER,
    levelled_off BOOLEAN
);

-- lens
CREATE TABLE trajectories (
    feature VARCHAR, condition VARCHAR, read_depth INTEGER, sequence BIGINT, position INTEGER,
    logprob DOUBLE
);

-- loss. `base` and `change` are sums over the positions.
CREATE TABLE loss_changes (
    feature VARCHAR, site VARCHAR, edit VARCHAR, document BIGINT, sequence BIGINT, own BOOLEAN,
    positions BIGINT, base DOUBLE, change DOUBLE, draw INTEGER
);

-- sae, beside a file sae-<number>.safetensors for each, and their decoder rows in `directions`
CREATE TABLE dictionaries (
    dictionary VARCHAR, site VARCHAR, depth INTEGER, architecture VARCHAR, latents INTEGER,
    source VARCHAR, made_for VARCHAR, sparsity DOUBLE, annealed BOOLEAN, seed INTEGER,
    tokens BIGINT, positions BIGINT, l0 DOUBLE, dead INTEGER, variance_explained DOUBLE,
    loss DOUBLE, intact_loss DOUBLE, zero_loss DOUBLE, outliers DOUBLE, writes VARCHAR
);

-- coverage. `fired` and `hits` are of the best latent, and `linked_*` of all the linked ones.
-- `trial` is a hash of the sample and the model, which comparable rows share.
-- `linked_clean` leaves out the hits on a square that was also given a wrong piece.
-- A game has counts from position 1 on, and for `reference` from 0 on. The threshold 1 stands for
-- that variant's eleventh setting.
CREATE TABLE coverage_settings (
    dictionary VARCHAR, kind VARCHAR, sae VARCHAR, site VARCHAR, depth INTEGER,
    feature_set VARCHAR, sample VARCHAR, trial VARCHAR, board_f1 DOUBLE
);
CREATE TABLE latent_counts (
    feature VARCHAR, threshold DOUBLE, split VARCHAR, positives BIGINT, latent INTEGER,
    fired BIGINT, hits BIGINT, links INTEGER, linked_fired BIGINT, linked_hits BIGINT,
    linked_clean BIGINT, first_position INTEGER
);

-- behaviour, patch, circuit, interchange, steering and ablation: a metric's value for one document
-- under one condition, and its change from the intact model. The columns from `sequence` on are null
-- in the kinds of run that lack them. `size` is a circuit's number of parts, or a subspace's rank.
CREATE TABLE effects (
    condition VARCHAR, control VARCHAR, draw INTEGER, metric VARCHAR, document BIGINT, value DOUBLE,
    change DOUBLE, sequence BIGINT, position INTEGER, edited BOOLEAN, component VARCHAR,
    depth INTEGER, span VARCHAR, from_end INTEGER, place INTEGER, method VARCHAR, size INTEGER,
    answer_logprob DOUBLE, foil_logprob DOUBLE, margin DOUBLE, correct BOOLEAN, flipped BOOLEAN,
    is_read BOOLEAN
);

-- behaviour. `edit` is the condition without its norm.
CREATE TABLE behaviour_conditions (
    condition VARCHAR, edit VARCHAR, norm DOUBLE, definition VARCHAR, noise VARCHAR, in_sample BOOLEAN,
    versus_model VARCHAR
);
-- Every command on a task. A cluster is named by its first document.
CREATE TABLE task_clusters (document BIGINT, cluster BIGINT, "group" VARCHAR, template VARCHAR);

-- heads. The six measures are sums over a sequence's positions.
CREATE TABLE head_sums (
    depth INTEGER, head INTEGER, sequence BIGINT, positions BIGINT, with_copy BIGINT, first DOUBLE,
    previous DOUBLE, duplicate DOUBLE, induction DOUBLE, entropy DOUBLE, sink DOUBLE
);
-- `weight` is a sum over the `documents` that have the source.
CREATE TABLE span_attention_sums (
    depth INTEGER, head INTEGER, source VARCHAR, span VARCHAR, source_order INTEGER,
    span_order INTEGER, weight DOUBLE, documents BIGINT
);
-- trace
CREATE TABLE attention_sources (
    signal VARCHAR, sequence BIGINT, position INTEGER, source INTEGER, weight FLOAT
);

-- pooled_latents. `row` counts the labelled rows in the order of sequence and position.
CREATE TABLE active_latents (row BIGINT, latent INTEGER, value FLOAT);

-- patch. `checked` says why an exact row was made beside an estimate: strongest or random.
CREATE TABLE patch_effects (
    component VARCHAR, kind VARCHAR, depth INTEGER, method VARCHAR, from_end INTEGER, effect DOUBLE,
    low DOUBLE, high DOUBLE, share DOUBLE, share_low DOUBLE, share_high DOUBLE, n BIGINT,
    reason VARCHAR, checked VARCHAR, span VARCHAR, span_order INTEGER, groups BIGINT
);

-- ranking
CREATE TABLE circuit_parts (
    part INTEGER, source VARCHAR, target VARCHAR, input VARCHAR, score DOUBLE, rank INTEGER, depth INTEGER
);
-- circuit. The mean edges among its first neurons or latents.
CREATE TABLE circuit_edges (source VARCHAR, target VARCHAR, weight DOUBLE);
-- circuit. The exact effects of some of its ranking's parts.
CREATE TABLE circuit_checks (part INTEGER, exact DOUBLE, checked VARCHAR);

-- subspaces, beside a file of bases for each control, and the trained ones in `directions`
CREATE TABLE subspace_axes (feature VARCHAR, subspace VARCHAR, site VARCHAR, depth INTEGER);
-- subspaces, ranking and steering
CREATE TABLE fitted_documents (document BIGINT);

-- generation
CREATE TABLE generations (
    document BIGINT, condition VARCHAR, control VARCHAR, draw INTEGER, sample INTEGER, text VARCHAR,
    tokens INTEGER, ended BOOLEAN, logprob DOUBLE, repetition DOUBLE
);
CREATE TABLE generation_prompts (document BIGINT, prompt VARCHAR);
CREATE TABLE generation_conditions (
    condition VARCHAR, edit VARCHAR, norm DOUBLE, definition VARCHAR, in_sample BOOLEAN
);

-- judgement. `written` is the run of the texts.
CREATE TABLE judgements (written VARCHAR, judge VARCHAR, text VARCHAR, score DOUBLE);

-- steering
CREATE TABLE steering_trials (
    signal VARCHAR, depth INTEGER, norm DOUBLE, median_norm DOUBLE, change DOUBLE, kl DOUBLE, n BIGINT
);
CREATE TABLE steering_choices (
    signal VARCHAR, depth INTEGER, norm DOUBLE, kl DOUBLE, depths INTEGER, aim INTEGER
);

-- Runs of earlier releases have these in place of `effects`. The queries of sql/older read them.
CREATE TABLE ablation_effects (
    signal VARCHAR, sequence BIGINT, position INTEGER, loss FLOAT, change FLOAT, random_change FLOAT,
    edited BOOLEAN, draw INTEGER
);
CREATE TABLE behaviour_scores (
    document BIGINT, condition VARCHAR, control VARCHAR, draw INTEGER, answer_logprob DOUBLE,
    foil_logprob DOUBLE, margin DOUBLE, correct BOOLEAN, metric VARCHAR, value DOUBLE
);
CREATE TABLE patch_documents (
    component VARCHAR, method VARCHAR, from_end INTEGER, document BIGINT, sequence BIGINT,
    position INTEGER, effect FLOAT, span VARCHAR
);
CREATE TABLE circuit_margins (
    size INTEGER, control VARCHAR, draw INTEGER, document BIGINT, intact DOUBLE,
    counterfactual DOUBLE, alone DOUBLE, removed DOUBLE
);
CREATE TABLE interchange_scores (
    span VARCHAR, component VARCHAR, depth INTEGER, place INTEGER, method VARCHAR, rank INTEGER,
    control VARCHAR, draw INTEGER, metric VARCHAR, document BIGINT, value DOUBLE, change DOUBLE,
    flipped BOOLEAN, is_read BOOLEAN
);
CREATE TABLE steering_changes (document BIGINT, control VARCHAR, draw INTEGER, change DOUBLE);

-- mean and diff
CREATE TABLE mean_vectors (name VARCHAR, depth INTEGER, norm DOUBLE, positions BIGINT, vector FLOAT[]);
CREATE TABLE mean_folds (document BIGINT, sequence BIGINT, fold INTEGER);
-- The documents of other runs that a run rests on: those that chose its parts, or that it subtracts.
CREATE TABLE borrowed_documents (source VARCHAR, is_choice BOOLEAN, document BIGINT);

-- diff. Its rows of `effects` have a document's mean KL, and its positions as `size`.
CREATE TABLE token_shifts (token INTEGER, rank INTEGER, shift DOUBLE, risen DOUBLE, random_shift DOUBLE);
-- The summed shift of each model's most risen token, in each of 20 sets of whole clusters.
CREATE TABLE shift_peaks (control VARCHAR, draw INTEGER, bucket INTEGER, total DOUBLE, positions DOUBLE);
CREATE TABLE diff_depths (control VARCHAR, draw INTEGER, depth INTEGER, kl DOUBLE, distance DOUBLE, lensed BIGINT);
CREATE TABLE diff_promotions (depth INTEGER, rank INTEGER, raised_text VARCHAR, lowered_text VARCHAR);
CREATE TABLE diff_weights (component VARCHAR, kind VARCHAR, depth INTEGER, change DOUBLE);
