use super::Folder;

#[test]
fn a_type_holds_every_value_unchanged() {
    let folder = Folder::new();
    for (values, expected) in [
        ("1|19.99|null", "Float64: 1.0|19.99|NULL"),
        ("18446744073709551615", "Decimal128(38, 0): 18446744073709551615"),
        ("12345678901234567.89", "Decimal128(38, 2): 12345678901234567.89"),
        (r#""007"|1.50|[1]|true"#, "Utf8: 007|1.50|[1]|true"),
        ("[1]|[]|[2.5]", "List(Float64): [1.0]|[]|[2.5]"),
        (
            r#"{"a":1}|{"b":"x"}"#,
            r#"Struct("a": Int64, "b": Utf8): {a: 1, b: NULL}|{a: NULL, b: x}"#,
        ),
        ("{}", "Utf8: {}"),
    ] {
        let rows: String = values.split('|').map(|value| format!("{{\"v\": {value}}}\n")).collect();
        folder.write("f.jsonl", rows);
        assert_eq!(folder.column("f.jsonl"), expected);
    }
}

#[test]
fn a_key_in_the_last_block_counts_however_the_rows_are_laid_out() {
    let folder = Folder::new();
    let (early, late) = (r#"{"v": 1, "note": "}\n{"}"#, r#"{"coupon": "X", "v": 19.99}"#);
    for (open, between, close) in [("", "\n", "\n"), ("\u{feff}[\n", ",\n  ", "\n]\n")] {
        let early = format!("{early}{between}").repeat(50_000);
        folder.write("f.json", format!("{open}{early}{late}{close}"));
        let totals = "SELECT count(*), max(v), max(coupon) FROM '@/f.json'";
        assert_eq!(folder.rows(totals), ["50001 19.99 X"]);
    }
}

#[test]
fn keys_go_into_the_columns_of_their_names() {
    let rows = r#"{"B": 1.10, "id": 1, "m": {"k": 0.1}} {"id": 2, "r": {"X": "2024-01-08"}}"#;
    let folder = Folder::with(&[("f.jsonl", rows), ("none.json", "[]")]);
    let columns = "(id INT, a INT, b STRING, m MAP<STRING, DECIMAL(2, 2)>, r ROW<x DATE>)";
    assert_eq!(
        folder.load(columns, "'@/f.jsonl'"),
        ["1 NULL 1.10 {k: 0.10} NULL", "2 NULL NULL NULL {x: 2024-01-08}"]
    );
    assert!(folder.load(columns, "'@/none.json'").is_empty());
}

#[test]
fn what_would_be_lost_or_misread_is_refused() {
    let folder = Folder::new();
    for (content, cause) in [
        (r#"{"id": 1, "other": 2}"#, "list the ones to load"),
        (r#"{"id": {"0": 1, "1": 2}, "a": {"0": 3, "1": 4}}"#, "orient='records'"),
        (r#"[{"id": 1}, {"id": 2}"#, "ends within an array"),
        ("{\"id\": 1}\n{\"id\": ", "line 2 starts a row that is not a JSON object"),
        ("[1, 2]", "not a JSON object"),
        (r#"{"id": "\ud800"}"#, "half a character"),
    ] {
        folder.write("f.json", content);
        folder.refuses("CREATE TABLE t (id INT, a INT) AS SELECT * FROM '@/f.json'", cause);
    }
}
