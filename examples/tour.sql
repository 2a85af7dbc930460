-- Run from the repository's root:  cargo run -- -f examples/tour.sql

-- Two days of a MySQL shop, as Canal messages. On the second day its tables are altered.
CREATE CATALOG events WITH ('type' = 'files', 'path' = 'examples/tour', 'format' = 'canal-json');

-- One statement makes a Paimon table of each source table, and applies every change.
-- It resumes where it stopped, so on a second run it reports no changes.
CREATE DATABASE IF NOT EXISTS shop AS DATABASE events.shop INCLUDING ALL TABLES;

-- The schema followed: quantity was a SMALLINT, and coupon is new.
DESCRIBE shop.orders;

-- Order 101 was updated twice, and order 102 was deleted.
SELECT o.id, p.name, o.quantity, o.quantity * p.price AS total, o.status, o.coupon
FROM shop.orders o JOIN shop.products p ON p.id = o.product_id
ORDER BY o.id;

-- The same messages again, into a table that is partitioned by a computed column.
CREATE TABLE IF NOT EXISTS shop.orders_by_day PARTITIONED BY (dt)
AS TABLE events.shop.orders ADD COLUMN dt AS date_format(placed, 'yyyy-MM-dd');

SELECT dt, count(*) AS orders, sum(quantity) AS items FROM shop.orders_by_day GROUP BY dt ORDER BY dt;
