-- Describes the tables whose ids are in $1, beside the publication named $2, as one JSON object each.
-- It is one query, so that all its facts are of one moment. It calls no function that locks a table.
WITH RECURSIVE tree (root, oid, attached) AS (
    SELECT oid, oid, NULL::text FROM pg_class WHERE oid = ANY ($1)
    UNION ALL
    SELECT t.root, i.inhrelid, i.xmin::text
    FROM tree t
    JOIN pg_inherits i ON i.inhparent = t.oid
    JOIN pg_class c ON c.oid = i.inhrelid AND c.relispartition
),
published AS (
    SELECT t.relid, p.xmin::text || '/' || coalesce(r.oid::text, '') AS membership,
        -- Through JSON, because servers before version 15 lack these two columns.
        coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL AS is_filtered
    FROM pg_publication p
    CROSS JOIN LATERAL pg_get_publication_tables(p.pubname::text) t
    LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = t.relid
    WHERE p.pubname::text = $2
)
SELECT json_build_object(
    'name', json_build_object('database', n.nspname, 'table', c.relname),
    'oid', c.oid::int8,
    'comment', obj_description(c.oid, 'pg_class'),
    'is_partitioned', c.relkind = 'p',
    'is_readable', coalesce(has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE'), true),
    'is_owned', pg_has_role(c.relowner, 'USAGE'),
    'hides_rows', c.relrowsecurity AND row_security_active(c.oid),
    'membership', p.membership,
    'is_filtered', coalesce(p.is_filtered, false),
    'heirs', ARRAY(
        SELECT h.relname FROM pg_inherits i JOIN pg_class h ON h.oid = i.inhrelid
        WHERE i.inhparent = c.oid AND NOT h.relispartition ORDER BY 1),
    'attributes', ARRAY(
        SELECT json_build_object(
            'name', a.attname, 'type_oid', a.atttypid::int8, 'modifier', a.atttypmod,
            'is_matrix', a.attndims > 1, 'not_null', a.attnotnull,
            'comment', (SELECT description FROM pg_description
                WHERE objoid = c.oid AND classoid = 'pg_class'::regclass AND objsubid = a.attnum),
            'is_dropped', a.attisdropped, 'generated', a.attgenerated, 'version', a.xmin::text,
            'is_filled', a.atthasmissing OR c.relkind = 'p' AND EXISTS (
                SELECT FROM tree t JOIN pg_attribute own ON own.attrelid = t.oid
                WHERE t.root = c.oid AND own.attname = a.attname AND own.atthasmissing),
            -- The labels and fields of the user's own types within this one.
            'spelling', CASE WHEN a.atttypid >= 16384 THEN (
                WITH RECURSIVE used (oid) AS (
                    SELECT a.atttypid
                    UNION
                    SELECT part FROM used u JOIN pg_type t ON t.oid = u.oid, LATERAL (
                        SELECT t.typelem UNION ALL SELECT t.typbasetype
                        UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid
                        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid
                    ) parts (part) WHERE part >= 16384)
                SELECT hashtext(string_agg(fact, ',' ORDER BY fact))
                FROM used u JOIN pg_type t ON t.oid = u.oid, LATERAL (
                    SELECT e.oid || ':' || e.xmin::text FROM pg_enum e WHERE enumtypid = t.oid
                    UNION ALL
                    SELECT attnum || ':' || atttypid FROM pg_attribute WHERE attrelid = t.typrelid
                ) facts (fact)) END)
        FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 ORDER BY a.attnum),
    'indexes', ARRAY(
        SELECT json_build_object(
            -- REINDEX CONCURRENTLY keeps only the constraint's id.
            'oid', coalesce((SELECT min(k.oid::int8) FROM pg_constraint k
                WHERE k.conrelid = c.oid AND k.conindid = i.indexrelid AND k.contype IN ('p', 'u')),
                i.indexrelid::int8),
            'numbers', (i.indkey::int2[])[0:i.indnkeyatts - 1],
            'is_primary', i.indisprimary, 'is_immediate', i.indimmediate,
            'is_identity', c.relreplident = 'i' AND i.indisreplident OR c.relreplident = 'd' AND i.indisprimary)
        FROM pg_index i
        WHERE i.indrelid = c.oid AND i.indisunique AND (i.indisvalid OR c.relkind = 'p')
            AND i.indpred IS NULL AND i.indexprs IS NULL
        ORDER BY i.indnkeyatts, i.indexrelid),
    'members', ARRAY(
        SELECT json_build_object(
            'oid', m.oid::int8, 'name', m.oid::regclass::text, 'file', m.relfilenode::int8,
            'attached', t.attached, 'holds_rows', m.relkind <> 'p',
            'is_logged', m.relpersistence = 'p' AND m.relkind <> 'f',
            'is_full', m.relreplident = 'f',
            'has_identity', m.relreplident = 'f' OR EXISTS (
                SELECT FROM pg_index i WHERE i.indrelid = m.oid AND i.indimmediate
                    AND (m.relreplident = 'i' AND i.indisreplident OR m.relreplident = 'd' AND i.indisprimary)),
            -- ATTACH updates every column's row, which CREATE writes along with the table's type.
            'was_born_attached', t.attached IS NOT NULL AND m.relfilenode IN (m.oid, 0) AND EXISTS (
                SELECT FROM pg_attribute a JOIN pg_type r ON r.oid = m.reltype
                WHERE a.attrelid = m.oid AND a.attinhcount > 0 AND a.xmin = r.xmin AND a.cmin = r.cmin),
            'rows', greatest(m.reltuples, 0)::int8,
            'bytes', 8192::int8 * (greatest(m.relpages, 0) + coalesce(
                (SELECT relpages FROM pg_class WHERE oid = m.reltoastrelid), 0)))
        FROM tree t JOIN pg_class m ON m.oid = t.oid WHERE t.root = c.oid
        ORDER BY m.oid <> c.oid, m.oid)
)::text
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN published p ON p.relid = c.oid
WHERE c.oid = ANY ($1)
