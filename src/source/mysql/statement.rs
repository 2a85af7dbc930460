//! Tells what a logged statement does, and to which tables. Column definitions are not parsed.

use super::lexer::{Token, Tokens};
use crate::source::SourceName;

#[derive(Debug, Clone, PartialEq)]
pub enum Statement {
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    XaStart,
    XaEnd(Xid),
    XaCommit(Xid),
    XaRollback(Xid),
    /// DDL, with what it does to each table, in order.
    Define(Vec<(SourceName, Effect)>),
    DropDatabase(String),
    /// A change of rows that was logged as its text, with every table that it may name.
    Write(Vec<SourceName>),
    /// A stored function that changed rows, which may be those of any table.
    Call,
    Other,
}

/// The id of an XA transaction, as the server spells it.
pub type Xid = String;

#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    /// A table took this name.
    Appears,
    /// `CREATE TABLE IF NOT EXISTS`, which MySQL logs even if the table was there.
    MayAppear,
    Leaves,
    Emptied,
    /// Its columns or key may have changed. Those that did are among these lower-case words.
    Altered(Vec<String>),
    /// Rows came or went with a partition or a tablespace, and the log does not show them.
    RowsUnlogged,
}

const WRITES: &[&str] = &["INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD", "WITH"];

const MOVES_ROWS: &[&str] = &[
    "DROP PARTITION",
    "TRUNCATE PARTITION",
    "EXCHANGE PARTITION",
    "CONVERT PARTITION",
    "CONVERT TABLE",
    "IMPORT",
    "DISCARD",
];

/// Clauses of ALTER TABLE that change no column, no primary key and no row.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "ADD INDEX", "ADD KEY", "ADD FULLTEXT", "ADD SPATIAL", "ADD FOREIGN", "ADD CHECK",
    "ADD PARTITION", "DROP FOREIGN", "DROP CHECK", "RENAME INDEX", "RENAME KEY", "ALTER INDEX",
    "ALGORITHM", "LOCK", "AUTO_INCREMENT", "FORCE", "ROW_FORMAT", "ENABLE KEYS", "DISABLE KEYS",
    "ENGINE",
];

/// `database` is the session's default, for names that have none.
pub fn classify(tokens: &[Token], database: &str) -> Statement {
    let mut parser = Parser { tokens: Tokens(tokens), database };
    parser.statement().unwrap_or(Statement::Other)
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    database: &'a str,
}

impl<'a> Parser<'a> {
    fn statement(&mut self) -> Option<Statement> {
        let tokens = &mut self.tokens;
        if tokens.eat("SET STATEMENT") {
            while !tokens.advance()?.is("FOR") {}
        }
        if tokens.eat_any(WRITES) {
            return Some(Statement::Write(self.mentions()));
        }
        Some(match tokens.name()?.to_ascii_uppercase().as_str() {
            "BEGIN" => Statement::Begin,
            "COMMIT" => Statement::Commit,
            "ROLLBACK" if tokens.eat("TO") => Statement::RollbackTo(self.savepoint()?),
            "ROLLBACK" => Statement::Rollback,
            "SAVEPOINT" => Statement::Savepoint(self.savepoint()?),
            "XA" => self.xa()?,
            "SELECT" | "DO" => Statement::Call,
            "TRUNCATE" => {
                tokens.eat("TABLE");
                Statement::Define(vec![(self.table()?, Effect::Emptied)])
            }
            "CREATE" => self.create()?,
            "DROP" => self.drop()?,
            "RENAME" => self.rename()?,
            "ALTER" => self.alter()?,
            _ => return None,
        })
    }

    fn savepoint(&mut self) -> Option<String> {
        Some(self.tokens.0.last()?.name()?.to_lowercase())
    }

    fn xa(&mut self) -> Option<Statement> {
        let verb = self.tokens.name()?.to_ascii_uppercase();
        let one_phase = self.tokens.0.last()?.is("PHASE");
        let parts = self.tokens.0.iter().filter_map(|token| match token {
            Token::Text(part) | Token::Word(part) => Some(part.to_ascii_lowercase()),
            _ => None,
        });
        let xid = parts.collect::<Vec<_>>().join(" ");
        Some(match verb.as_str() {
            "START" | "BEGIN" => Statement::XaStart,
            "END" => Statement::XaEnd(xid),
            "COMMIT" if one_phase => Statement::Commit,
            "COMMIT" => Statement::XaCommit(xid),
            "ROLLBACK" => Statement::XaRollback(xid),
            _ => return None,
        })
    }

    fn create(&mut self) -> Option<Statement> {
        let replaces = self.tokens.eat("OR REPLACE");
        if replaces && self.tokens.eat_any(&["DATABASE", "SCHEMA"]) {
            return Some(Statement::DropDatabase(self.tokens.name()?.into()));
        }
        self.tokens.eat("TABLE").then_some(())?;
        let effect =
            if self.tokens.eat("IF NOT EXISTS") { Effect::MayAppear } else { Effect::Appears };
        let table = self.table()?;
        let replaced = replaces.then(|| (table.clone(), Effect::Leaves));
        Some(Statement::Define(replaced.into_iter().chain([(table, effect)]).collect()))
    }

    fn drop(&mut self) -> Option<Statement> {
        if self.tokens.eat_any(&["DATABASE", "SCHEMA"]) {
            self.tokens.eat("IF EXISTS");
            return Some(Statement::DropDatabase(self.tokens.name()?.into()));
        }
        if self.tokens.eat("INDEX") {
            self.tokens.eat("IF EXISTS");
            let is_key = self.tokens.name()?.eq_ignore_ascii_case("PRIMARY");
            (is_key && self.tokens.eat("ON")).then_some(())?;
            return Some(Statement::Define(vec![(self.table()?, Effect::Altered(Vec::new()))]));
        }
        self.tokens.eat_any(&["TABLE", "TABLES"]).then_some(())?;
        self.tokens.eat("IF EXISTS");
        let dropped = self.clauses().map(|mut clause| Some((clause.table()?, Effect::Leaves)));
        dropped.collect::<Option<_>>().map(Statement::Define)
    }

    fn rename(&mut self) -> Option<Statement> {
        self.tokens.eat_any(&["TABLE", "TABLES"]).then_some(())?;
        self.tokens.eat("IF EXISTS");
        let mut effects = Vec::new();
        for mut clause in self.clauses() {
            effects.push((clause.table()?, Effect::Leaves));
            while !clause.tokens.advance()?.is("TO") {}
            effects.push((clause.table()?, Effect::Appears));
        }
        Some(Statement::Define(effects))
    }

    fn alter(&mut self) -> Option<Statement> {
        while self.tokens.eat_any(&["ONLINE", "IGNORE"]) {}
        self.tokens.eat("TABLE").then_some(())?;
        self.tokens.eat("IF EXISTS");
        let table = self.table()?;
        let mut effects = Vec::new();
        for mut clause in self.clauses() {
            let words = clause.tokens.0.iter().filter_map(Token::name).map(str::to_lowercase);
            let words: Vec<_> = words.collect();
            let is_index = clause.tokens.eat_any(&["DROP INDEX", "DROP KEY", "ADD CONSTRAINT"]);
            let is_key = words.iter().any(|word| word == "primary" || word == "unique");
            if (is_index && !is_key) || clause.tokens.eat_any(HARMLESS) {
                continue;
            } else if clause.tokens.eat_any(MOVES_ROWS) {
                // The commas that follow part the names of partitions.
                let others = self.mentions().into_iter().filter(|other| *other != table);
                let others = others.filter(|_| words.contains(&"table".into()));
                let all = others.chain([table.clone()]);
                effects.extend(all.map(|table| (table, Effect::RowsUnlogged)));
                break;
            } else if !clause.tokens.eat("RENAME COLUMN") && clause.tokens.eat("RENAME") {
                clause.tokens.eat_any(&["TO", "AS"]);
                clause.tokens.eat_mark('=');
                effects
                    .extend([(table.clone(), Effect::Leaves), (clause.table()?, Effect::Appears)]);
            } else {
                effects.push((table.clone(), Effect::Altered(words)));
            }
        }
        Some(Statement::Define(effects))
    }

    fn clauses(&self) -> impl Iterator<Item = Parser<'a>> + use<'a> {
        let database = self.database;
        self.tokens.clauses().map(move |tokens| Parser { tokens, database })
    }

    fn table(&mut self) -> Option<SourceName> {
        let first = self.tokens.name()?;
        Some(match self.tokens.eat_mark('.') {
            true => SourceName::new(first, self.tokens.name()?),
            false => SourceName::new(self.database, first),
        })
    }

    /// Whatever in the rest could be the name of a table.
    fn mentions(&self) -> Vec<SourceName> {
        let mut rest = Parser { tokens: self.tokens, database: self.database };
        let names = std::iter::from_fn(|| (!rest.tokens.0.is_empty()).then(|| rest.table()));
        names.flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::lexer::{SqlMode, tokenize};
    use super::*;

    fn effects(text: &str) -> String {
        let Statement::Define(effects) = classify(&tokenize(text, SqlMode(4)), "d") else {
            return "none".into();
        };
        let shown = effects.iter().map(|(table, effect)| format!("{table} {effect:?}"));
        shown.collect::<Vec<_>>().join("; ")
    }

    #[test]
    fn ddl_names_its_tables_through_comments_and_quotes() {
        for (text, expected) in [
            ("/* a */ truncate -- b\n`x``y`.\"t\"", "x`y.t Emptied"),
            ("DROP /*!40005 TEMPORARY */ TABLE IF EXISTS t", "none"),
            ("DROP TABLE a, e.b /* generated by server */", "d.a Leaves; e.b Leaves"),
            ("RENAME TABLE t TO o, n TO t", "d.t Leaves; d.o Appears; d.n Leaves; d.t Appears"),
            ("SET STATEMENT a=1 FOR ALTER TABLE t RENAME u", "d.t Leaves; d.u Appears"),
            ("ALTER TABLE t ADD INDEX (a, b), DROP KEY k, LOCK=NONE", ""),
            ("ALTER TABLE t DROP PARTITION p0, p1", "d.t RowsUnlogged"),
            ("/*!50100 ALTER TABLE t DROP `C` */", r#"d.t Altered(["drop", "c"])"#),
        ] {
            assert_eq!(effects(text), expected, "{text}");
        }
    }
}
