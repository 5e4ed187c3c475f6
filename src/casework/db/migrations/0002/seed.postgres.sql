INSERT INTO casework_seed (seed)
    VALUES (replace(gen_random_uuid()::text || gen_random_uuid()::text, '-', ''));

ALTER TABLE runs ALTER progress SET STATISTICS 0;
ALTER TABLE updates ALTER digest SET STATISTICS 0, ALTER reply SET STATISTICS 0;
