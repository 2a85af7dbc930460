use super::Folder;

#[test]
fn a_type_holds_every_value_unchanged() {
    let folder = Folder::new();
    for (values, expected) in [
        ("1|-20|", "Int64: 1|-20|NULL"),
        ("1|01234", "Utf8: 1|01234"),
        ("1|+1", "Utf8: 1|+1"),
        ("1|\"2\"", "Utf8: 1|2"),
        ("1|12E3", "Utf8: 1|12E3"),
        ("1|0.30000000000000004|1e-7|NaN", "Float64: 1.0|0.30000000000000004|1e-7|NaN"),
        ("9007199254740993|0.5", "Decimal128(38, 1): 9007199254740993.0|0.5"),
        ("18446744073709551615", "Decimal128(38, 0): 18446744073709551615"),
        ("0.12345678901234567891", "Decimal128(38, 20): 0.12345678901234567891"),
        ("1|1e999", "Utf8: 1|1e999"),
        ("TRUE|false", "Boolean: true|false"),
        ("2024-01-08|2024-02-30", "Utf8: 2024-01-08|2024-02-30"),
        ("\"2024-01-08\"", "Date32: 2024-01-08"),
        ("9999-12-31 23:59:59.999999", "Timestamp(µs): 9999-12-31T23:59:59.999999"),
        ("9999-12-31 23:59:59.999999999", "Utf8: 9999-12-31 23:59:59.999999999"),
        ("2024-01-08 10:00:00+02:00", "Timestamp(ms, \"UTC\"): 2024-01-08T08:00:00Z"),
        ("2024-01-08|2024-01-08 10:00:00Z", "Utf8: 2024-01-08|2024-01-08 10:00:00Z"),
        ("\"\"||a", "Utf8: |NULL|a"),
        ("\"\"|1", "Int64: NULL|1"),
    ] {
        let rows: String = values.split('|').map(|value| format!("a,{value}\n")).collect();
        folder.write("f.csv", format!("k,v\n{rows}"));
        assert_eq!(folder.column("f.csv"), expected);
    }
}

#[test]
fn a_value_in_the_last_block_counts_and_no_row_is_cut_between_blocks() {
    let folder = Folder::new();
    let rows = "1,\"é\r\n\"\"é\"\r\n".repeat(100_001);
    folder.write("f.csv", format!("id,note\r\n{rows}A7,\r\n"));
    assert_eq!(
        folder.rows("SELECT id, note, count(*) FROM '@/f.csv' GROUP BY id, note ORDER BY id"),
        ["1 é\r\n\"é 100001", "A7 NULL 1"]
    );
    folder.write("f.csv", format!("id,note\r\n{rows}1,2,3\r\n"));
    folder.refuses("SELECT count(*) FROM '@/f.csv'", "line 200004 has 3 values");
    assert_eq!(folder.rows("SELECT * FROM '@/f.csv' LIMIT 1"), ["1 é\r\n\"é"]);
}

#[test]
fn a_string_column_takes_the_text_whatever_the_query() {
    let folder = Folder::with(&[("f.csv", "id,v\n1,9.50\n2,10.00\n")]);
    for source in ["'@/f.csv' WHERE v > 9.9", "'@/f.csv' f ORDER BY v DESC LIMIT 1"] {
        assert_eq!(folder.load("(id INT, v STRING)", source), ["2 10.00"]);
    }
    folder.rows(
        "INSERT OVERWRITE t SELECT DISTINCT t.id + 1, f.v FROM t JOIN '@/f.csv' f USING (id)",
    );
    assert_eq!(folder.rows("SELECT * FROM t"), ["3 10.00"]);
}

#[test]
fn every_spelling_of_a_table_loads_alike() {
    let folder = Folder::new();
    for (content, options) in [
        ("\"id\",\"item\"\n\"1\",\"a \"\"b\"\"\"\n", ""),
        ("sep=;\r\nid;item\r\n1;a \"b\"\r\n", ""),
        ("id, item\r1, \"a \"\"b\"\"\"\r", ""),
        (",,\nID ,Item ,\n1,a \"b\",\n  \n", ""),
        ("item|id\na \"b\"|1.0", ""),
        ("1,\"a \\\"b\\\"\"\n", "'has_header' = 'false', 'escape' = '\\'"),
        ("Orders\n\nid,item\n1,a \"b\"\n", "'skip_rows' = '1'"),
        ("# note\nid,item\n1,a \"b\"\n# end", "'comment' = '#'"),
        ("id\titem\n1\ta \"b\"\n", "'delimiter' = '\\t', 'quote' = ''"),
    ] {
        folder.write("f.csv", content);
        let hint =
            if options.is_empty() { String::new() } else { format!("/*+ OPTIONS({options}) */") };
        let rows = folder.load("(id INT, item STRING)", &format!("'@/f.csv' {hint}"));
        assert_eq!(rows, ["1 a \"b\""], "{content:?}");
    }
}

#[test]
fn what_is_ambiguous_or_damaged_is_refused_with_its_cure() {
    let folder = Folder::new();
    let refused: [(&[u8], _); 12] = [
        (b"1,nut\n2,bolt\n", "'has_header' = 'false'"),
        (b"nut,red\nbolt,blue\n", "'has_header' = 'false'"),
        (b"Orders\nid,item\n1,nut\n", "'skip_rows'"),
        (b"Orders;\nid;item\n1;nut\n", "'skip_rows'"),
        (b"id;price, net\n1;2,5\n", "'delimiter'"),
        (b"id,item\n1,\"a \\\"b\\\"\"\n", "'escape'"),
        (b"id,item\n1,\"nut\n2,bolt\n", "line 2 has a quoted value that does not end"),
        (b"id,item\n1\n", "'truncated_rows'"),
        (b"id,item\n1,\xe9crou\n", "line 2 is not UTF-8"),
        (b",id,item\n0,1,nut\n", "(column_1, id, item)"),
        (b"item,key\nnut,1\n", "list the ones to load"),
        (b"", "is empty"),
    ];
    for (content, cure) in refused {
        folder.write("f.csv", content);
        folder.refuses("CREATE TABLE t (id STRING, item STRING) AS SELECT * FROM '@/f.csv'", cure);
    }
}

#[test]
fn every_column_gets_a_name_of_its_own() {
    let folder = Folder::with(&[("f.csv", ",a,a,a_2,2023,2024\n1,2,3,4,5,6\n")]);
    let named = "SELECT column_1, a, a_3, a_2, \"2024\" FROM '@/f.csv'";
    assert_eq!(folder.rows(named), ["1 2 3 4 6"]);
}

#[test]
fn local_spellings_of_numbers_and_dates_are_not_guessed() {
    let folder = Folder::with(&[("f.csv", "v;day\n1,5;01.02.2024\n")]);
    let hinted = "'@/f.csv' /*+ OPTIONS('decimal_comma' = 'true') */";
    assert_eq!(folder.load("", "'@/f.csv'"), ["1,5 01.02.2024"]);
    assert_eq!(folder.load("", hinted), ["1.5 01.02.2024"]);
    assert_eq!(folder.load("(v DECIMAL(3, 2), day STRING)", hinted), ["1.50 01.02.2024"]);
    folder.refuses("INSERT INTO t SELECT * FROM '@/f.csv'", "'decimal_comma'");
    folder.refuses("CREATE TABLE u (day DATE) AS SELECT day FROM '@/f.csv'", "to_timestamp(day");
}

#[test]
fn a_blank_line_within_one_column_is_a_null() {
    let folder = Folder::with(&[("f.csv", "v\n1\n\n\"\"\n3\n\n")]);
    assert_eq!(folder.column("f.csv"), "Int64: 1|NULL|NULL|3");
}

#[test]
fn a_merge_and_a_union_give_a_string_column_the_text_too() {
    let folder = Folder::with(&[("f.csv", "id,v\n1,1.50\n2,1.10\n")]);
    folder.rows("CREATE TABLE t (id INT PRIMARY KEY, v STRING); INSERT INTO t VALUES (1, 'old')");
    folder.rows(
        "MERGE INTO t USING '@/f.csv' f ON t.id = f.id
         WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
    );
    assert_eq!(folder.rows("SELECT * FROM t ORDER BY id"), ["1 1.50", "2 1.10"]);
    folder.rows(
        "INSERT OVERWRITE t SELECT * FROM '@/f.csv' UNION ALL SELECT id + 2, v FROM '@/f.csv'",
    );
    assert_eq!(folder.rows("SELECT v FROM t ORDER BY id"), ["1.50", "1.10", "1.50", "1.10"]);
}

#[test]
fn a_first_row_of_texts_and_nulls_is_not_taken_for_names() {
    let folder = Folder::with(&[
        ("f.csv", "u1,Paris,,A\nu2,Rome,5,B\n"),
        ("p/part-0.csv", "a1,DE\na2,FR\n"),
        ("p/part-1.csv", "b1,DE\nb2,IT\n"),
    ]);
    folder.rows("CREATE TABLE t (id STRING, city STRING, n INT, g STRING)");
    folder.refuses("INSERT INTO t SELECT * FROM '@/f.csv'", "has_header");
    folder.refuses("SELECT count(*) FROM '@/p/'", "has_header");
}

#[test]
fn a_name_with_spaces_finds_its_column() {
    let folder = Folder::with(&[("f.csv", "Last Name,First Name\nDoe,Jo\n")]);
    assert_eq!(folder.load("(first_name STRING, last_name STRING)", "'@/f.csv'"), ["Jo Doe"]);
}

#[test]
fn a_load_asks_what_an_empty_row_among_others_means() {
    let folder = Folder::with(&[("f.csv", "id,v\n1,a\n,\n,\"\"\n")]);
    folder.refuses("CREATE TABLE t AS SELECT * FROM '@/f.csv'", "line 3 holds no value");
    for (keeps, rows) in [(true, 3), (false, 2)] {
        let source = format!("'@/f.csv' /*+ OPTIONS('keep_empty_rows' = '{keeps}') */");
        assert_eq!(folder.load("", &source).len(), rows);
    }
}

#[test]
fn a_view_and_a_group_give_a_string_column_the_text_too() {
    let folder = Folder::with(&[("f.csv", "id,v\n1,1.50\n2,1.50\n")]);
    folder.rows("CREATE VIEW w AS SELECT * FROM '@/f.csv'");
    assert_eq!(folder.load("(id INT, v STRING)", "w"), ["1 1.50", "2 1.50"]);
    let groups = "(SELECT count(*), v FROM w GROUP BY v HAVING v > 1)";
    assert_eq!(folder.load("(n INT, v STRING)", groups), ["2 1.50"]);
}
