CREATE TABLE items AS
  WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000000)
  SELECT i * 7919 % 10007 AS id, 'item ' || i AS name FROM n;
CREATE INDEX by_id ON items(id, name);
SELECT count(DISTINCT name) FROM items WHERE name LIKE '%7' GROUP BY id % 3;
