//! What each clause of ALTER TABLE does. A clause that is not known to leave rows alone is taken to
//! rewrite them.

use super::lexer::{MysqlTokens, Token};
use super::statement::{DdlEffect, LoggedStatement, Parser};

const MOVES_ROWS: &[&str] = &[
    "DROP PARTITION",
    "TRUNCATE PARTITION",
    "EXCHANGE PARTITION",
    "CONVERT PARTITION",
    "CONVERT TABLE",
    "IMPORT",
    "DISCARD",
];

/// Clauses that change no column, no key and no row.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "ADD INDEX", "ADD KEY", "ADD FULLTEXT", "ADD SPATIAL", "ADD CHECK", "DROP CHECK", "RENAME INDEX",
    "RENAME KEY", "ALTER", "ALGORITHM", "LOCK", "AUTO_INCREMENT", "FORCE", "ROW_FORMAT", "COMMENT",
    "ENABLE KEYS", "DISABLE KEYS", "ORDER BY", "DEFAULT", "CHARACTER SET", "CHARSET", "COLLATE",
    "KEY_BLOCK_SIZE", "COMPRESSION", "ENCRYPTION", "ENCRYPTED", "STATS_PERSISTENT", "STATS_AUTO_RECALC",
    "STATS_SAMPLE_PAGES", "TABLESPACE", "WITH VALIDATION", "WITHOUT VALIDATION",
];

/// Clauses that only move rows between partitions. They end the parsing, since the commas after one
/// separate the names of partitions, and not clauses.
#[rustfmt::skip]
const REPARTITIONS: &[&str] = &[
    "ADD PARTITION", "COALESCE PARTITION", "REORGANIZE PARTITION", "REBUILD PARTITION", "PARTITION BY",
    "ANALYZE PARTITION", "OPTIMIZE PARTITION", "CHECK PARTITION", "REMOVE PARTITIONING",
];

/// In the definition of a column, these give its stored rows a value.
const COMPUTES: &[&str] = &["AS", "AUTO_INCREMENT", "SERIAL", "PRIMARY"];
/// These also give stored rows a value, if the column is new. A TIMESTAMP may have an implicit
/// default.
const FILLS: &[&str] = &["NOT", "TIMESTAMP", "KEY"];

impl Parser<'_> {
    pub(super) fn alter(&mut self) -> Option<LoggedStatement> {
        self.tokens.eat("ONLINE");
        let ignores = self.tokens.eat("IGNORE");
        self.tokens.eat("TABLE").then_some(())?;
        self.tokens.eat("IF EXISTS");
        let table = self.table()?;
        if !self.tokens.eat("NOWAIT") && self.tokens.eat("WAIT") {
            self.tokens.advance();
        }
        let ignoring =
            ignores.then_some(DdlEffect::Rewritten("ALTER IGNORE may have removed rows"));
        let mut effects = Vec::from_iter(ignoring.map(|effect| (table.clone(), effect)));
        for mut clause in self.clauses() {
            let tokens = &mut clause.tokens;
            if tokens.eat_any(REPARTITIONS) {
                break;
            } else if tokens.eat_any(MOVES_ROWS) {
                let others = self.mentions().into_iter().filter(|_| has(*tokens, &["TABLE", "TO"]));
                let effect =
                    DdlEffect::Rewritten("rows came or went with a partition or a tablespace");
                effects.extend(others.chain([table]).map(|table| (table, effect.clone())));
                break;
            } else if !tokens.eat_any(HARMLESS) {
                if tokens.eat("RENAME COLUMN") || !tokens.eat("RENAME") {
                    let own = effects_of(*tokens).into_iter();
                    effects.extend(own.map(|effect| (table.clone(), effect)));
                } else {
                    tokens.eat_any(&["TO", "AS"]);
                    tokens.eat_mark('=');
                    // The old name leaves before the new one appears, since the two may be the
                    // same.
                    effects.push((table.clone(), DdlEffect::Leaves));
                    effects.push((clause.table()?, DdlEffect::Appears));
                }
            }
        }
        Some(LoggedStatement::Define(effects))
    }
}

fn has(tokens: MysqlTokens, keywords: &[&str]) -> bool {
    tokens.0.iter().any(|token| keywords.iter().any(|keyword| token.is(keyword)))
}

fn effects_of(mut tokens: MysqlTokens) -> Vec<DdlEffect> {
    let words = tokens.0.iter().filter_map(Token::name).map(str::to_lowercase).collect();
    let is_about_key = tokens
        .0
        .iter()
        .any(|token| token.name().is_some_and(|name| name.eq_ignore_ascii_case("primary")));
    let acts = has(tokens, &["REFERENCES"]) && has(tokens, &["CASCADE", "SET"]);
    let relinks = acts.then_some(DdlEffect::Linked);
    if tokens.0.is_empty() || tokens.eat("ENGINE") && has(tokens, &["InnoDB"]) {
        return Vec::new();
    } else if tokens.eat("DROP FOREIGN") {
        return vec![DdlEffect::Unlinked];
    } else if !is_about_key && tokens.eat_any(&["ADD CONSTRAINT", "ADD UNIQUE", "ADD FOREIGN"]) {
        return relinks.into_iter().chain([DdlEffect::Reindexed { drops: false }]).collect();
    } else if !is_about_key && tokens.eat_any(&["DROP INDEX", "DROP KEY"]) {
        return vec![DdlEffect::Reindexed { drops: true }];
    } else if !is_about_key && tokens.eat("DROP CONSTRAINT") {
        return vec![DdlEffect::Unlinked, DdlEffect::Reindexed { drops: true }];
    }
    let on_rows = match is_about_key {
        true => Some(DdlEffect::Rewritten("its primary key was changed")),
        false => column_change(tokens),
    };
    [DdlEffect::Altered(words)].into_iter().chain(on_rows).chain(relinks).collect()
}

fn column_change(mut tokens: MysqlTokens) -> Option<DdlEffect> {
    const UNKNOWN: DdlEffect =
        DdlEffect::Rewritten("an ALTER renamed a column, or may have changed values");
    let verb = tokens.advance().and_then(Token::name).map(str::to_ascii_uppercase);
    tokens.eat("COLUMN");
    tokens.eat_any(&["IF EXISTS", "IF NOT EXISTS"]);
    let (is_system, name) = (tokens.eat_any(&["SYSTEM VERSIONING", "PERIOD FOR"]), tokens.name());
    let has_default = tokens.0.windows(2).any(|pair| pair[0].is("DEFAULT") && !pair[1].is("NULL"));
    Some(match (verb.as_deref(), name) {
        _ if is_system => UNKNOWN,
        (Some("ADD"), _) if has_default || has(tokens, COMPUTES) || has(tokens, FILLS) => {
            DdlEffect::Rewritten("a column was added with a value in every row")
        }
        (Some("ADD"), _) => return None,
        (Some("DROP"), Some(name)) => DdlEffect::Drops(name.to_lowercase()),
        _ if has(tokens, COMPUTES) => UNKNOWN,
        (Some("MODIFY"), Some(name)) => DdlEffect::Modifies(name.to_lowercase()),
        (Some("CHANGE"), Some(name)) if tokens.name() == Some(name) => {
            DdlEffect::Modifies(name.to_lowercase())
        }
        _ => UNKNOWN,
    })
}
