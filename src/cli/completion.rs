//! What Tab offers: keywords, procedures, and the names of catalogs, databases, tables and columns.

use std::sync::LazyLock;
use std::time::Duration;

use datafusion::arrow::array::{AsArray, RecordBatch};
use itertools::Itertools;
use regex::Regex;

use crate::session::PaimonSession;

const KEYWORDS: &str = "ADD AFTER ALL ALTER ANALYZE AND ARRAY BETWEEN BIGINT BOOLEAN BYTES CALL \
    CASCADE CASE CAST CATALOG CATALOGS COLUMN COMMENT COPY CREATE CURRENT DATABASE DATABASES DATE \
    DECIMAL DEFAULT DELETE DESCRIBE DISTINCT DOUBLE DROP ENFORCED EXCLUDING EXISTS EXPLAIN EXTERNAL \
    FIRST FLOAT FROM GROUP HAVING INCLUDING INSERT INT INTO JOIN KEY LEFT LIKE LIMIT LOCATION MAP \
    MATCHED MERGE MODIFY NOT NULL OPTIONS ORDER OVERWRITE PARTITION PARTITIONED PARTITIONS PRIMARY \
    PROCEDURES RENAME REPLACE RESET ROW SELECT SET SHOW SMALLINT STORED STRING TABLE TABLES \
    TEMPORARY THEN TIMESTAMP TINYINT TRUNCATE UNION UPDATE USE USING VALUES VARCHAR VERSION VIEW \
    WHEN WHERE WITH";
/// The words that a table's name follows.
const BEFORE_TABLE: &str = "FROM|JOIN|INTO|OVERWRITE|UPDATE|TABLE|USING|DESCRIBE|USE";
/// A listing is given up after this long, since Ctrl-C does not work during completion and a
/// catalog's server may be down.
const LISTING_TIMEOUT: Duration = Duration::from_secs(3);

/// Returns where the word before the cursor starts, and what it may become.
pub async fn complete(session: &PaimonSession, line: &str, cursor: usize) -> (usize, Vec<String>) {
    let typed = &line[..cursor];
    let (before, path) =
        typed.split_at(typed.trim_end_matches(|c| is_name_part(c) || c == '.').len());
    let (qualifier, word) = path.rsplit_once('.').unwrap_or(("", path));
    let previous = before.split_whitespace().next_back().unwrap_or_default().to_uppercase();
    let wants_table = previous == "\\D" || BEFORE_TABLE.split('|').contains(&&*previous);

    let mut candidates = match (&*previous, qualifier) {
        ("CALL", "") => vec!["sys.".to_owned()],
        ("CALL", _) => list(session, "SHOW PROCEDURES").await,
        _ => names_within(session, qualifier).await,
    };
    let fits = |candidate: &String| {
        candidate.trim_start_matches('`').to_lowercase().starts_with(&word.to_lowercase())
    };
    let is_settled = previous == "CALL" || wants_table && candidates.iter().any(fits);
    if !is_settled {
        candidates.extend(columns(session, line).await);
    }
    if !is_settled && qualifier.is_empty() && !word.is_empty() {
        let is_lower = word.chars().any(char::is_lowercase);
        let keywords = if is_lower { KEYWORDS.to_lowercase() } else { KEYWORDS.to_owned() };
        candidates.extend(keywords.split_whitespace().map(str::to_owned));
    }
    (cursor - word.len(), candidates.into_iter().filter(fits).sorted().dedup().collect())
}

async fn names_within(session: &PaimonSession, qualifier: &str) -> Vec<String> {
    let listings: &[&str] = match qualifier {
        "" => &["SHOW TABLES", "SHOW DATABASES", "SHOW CATALOGS"],
        _ => &["SHOW TABLES FROM", "SHOW DATABASES FROM"],
    };
    let mut names = Vec::new();
    for listing in listings {
        names.extend(list(session, &format!("{listing} {qualifier}")).await);
    }
    names
}

/// The columns of every table that the line names, before the cursor or after it.
async fn columns(session: &PaimonSession, line: &str) -> Vec<String> {
    static TABLE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(r"(?i)\b(?:{BEFORE_TABLE})\s+([\w.$]+)")).expect("the pattern is valid")
    });
    let mut names = Vec::new();
    for found in TABLE.captures_iter(line) {
        names.extend(list(session, &format!("DESCRIBE {}", &found[1])).await);
    }
    names
}

/// A listing that fails offers nothing.
async fn list(session: &PaimonSession, sql: &str) -> Vec<String> {
    let Ok(Ok(batches)) = tokio::time::timeout(LISTING_TIMEOUT, session.sql(sql)).await else {
        return Vec::new();
    };
    let columns = batches.iter().map(RecordBatch::columns);
    let names = columns.filter_map(|columns| columns.first()?.as_string_opt::<i32>());
    names.flatten().flatten().map(quoted).collect()
}

fn is_name_part(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn quoted(name: &str) -> String {
    if name.chars().all(is_name_part) {
        name.to_owned()
    } else {
        format!("`{}`", name.replace('`', "``"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_word_completes_by_its_place() {
        let folder = tempfile::tempdir().unwrap();
        let session = PaimonSession::open(folder.path().to_str().unwrap()).unwrap();
        let tables = "CREATE DATABASE shop; CREATE TABLE shop.orders (units INT, `unit price` INT)";
        session.sql(tables).await.unwrap();
        for (line, offered) in [
            ("inclu|", "including"),
            ("SH|", "SHOW shop"),
            ("SELECT * FROM sh|", "shop"),
            ("\\d paimon.shop.|", "orders"),
            ("SELECT unit| FROM shop.orders", "`unit price` units"),
            ("CALL sys.scr|", "scrub"),
            ("SELECT * FROM missing.|", ""),
        ] {
            let cursor = line.find('|').unwrap();
            let (_, candidates) = complete(&session, &line.replace('|', ""), cursor).await;
            assert_eq!(candidates.join(" "), offered, "{line}");
        }
    }
}
