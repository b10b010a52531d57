SELECT level AS Level, method AS Method, cpr AS CPR, cmd AS CMD FROM circuit_scores ORDER BY ALL
