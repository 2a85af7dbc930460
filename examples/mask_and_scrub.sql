-- Masks personal data, erases the old values from disk, and shows that they are gone.
--
--   paimon-cli --warehouse /tmp/lake -f examples/mask_and_scrub.sql

CREATE DATABASE IF NOT EXISTS masking;
DROP TABLE IF EXISTS masking.customers;

-- The family `privacy` keeps email and phone in files of their own. Other engines refuse a table
-- with families until `CALL sys.join_column_files('masking.customers')`.
CREATE TABLE masking.customers (
    id BIGINT, name STRING, country STRING, email STRING, phone STRING,
    PRIMARY KEY (id) NOT ENFORCED
) WITH ('bucket' = '1', 'column-family.cols.privacy' = 'email,phone');

INSERT INTO masking.customers
SELECT value, 'Customer ' || value, CASE WHEN value % 2 = 0 THEN 'FR' ELSE 'US' END,
       'user' || value || '@example.com', '555-' || lpad(CAST(value AS STRING), 4, '0')
FROM generate_series(1, 1000);

-- Only the family's file is written again.
EXPLAIN UPDATE masking.customers SET email = NULL, phone = '***' WHERE country = 'FR';
UPDATE masking.customers SET email = NULL, phone = '***' WHERE country = 'FR';

SELECT * FROM masking.customers WHERE id <= 2 ORDER BY id;

-- The old values are still on disk, and an earlier snapshot shows them.
SELECT * FROM masking.customers VERSION AS OF 1 WHERE id <= 2 ORDER BY id;

CALL sys.scrub('masking.customers');

-- One snapshot is left, with only the files that it reads, and none of those holds an old value.
SELECT snapshot_id, commit_kind FROM masking.customers$snapshots;
SELECT record_count, write_cols FROM masking.customers$files ORDER BY write_cols;
SELECT count(email) AS french_emails_on_disk FROM masking.customers WHERE country = 'FR';
