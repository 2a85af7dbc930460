//! Tells what a logged statement does, and to which tables. Column definitions are not parsed.

use super::lexer::{MysqlTokens, Token};
use crate::source::SourceName;

/// What a statement in the log does, as far as a sync cares.
#[derive(Debug, Clone, PartialEq)]
pub enum LoggedStatement {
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
    Define(Vec<(SourceName, DdlEffect)>),
    DropDatabase(String),
    /// A change of rows that was logged as its text, with every table that it may write to.
    Write(Vec<SourceName>),
    /// A stored function that changed rows, which may be those of any table.
    Call,
    /// Not a statement: the log may lack changes to any table here. The text is the cause.
    Lost(&'static str),
    Other,
}

/// The id of an XA transaction, as the server spells it.
pub type Xid = String;

/// One thing that a DDL does to one table.
#[derive(Debug, Clone, PartialEq)]
pub enum DdlEffect {
    /// A table took this name.
    Appears,
    /// `CREATE TABLE IF NOT EXISTS`, which MySQL logs even if the table was there.
    MayAppear,
    /// The table was dropped or renamed.
    Leaves,
    Emptied,
    /// The table's columns or key may have changed. These are the clause's words in lower case,
    /// which include the name of any column that changed.
    Altered(Vec<String>),
    /// The column of this lower-case name was dropped.
    Drops(String),
    /// The column of this lower-case name was given another definition.
    Modifies(String),
    /// A foreign key with an action may have been added.
    Linked,
    /// A foreign key may have been dropped.
    Unlinked,
    /// A unique index may have been added or, with `drops`, dropped.
    Reindexed {
        drops: bool,
    },
    /// Rows may have changed, for this cause, and the log does not show them.
    Rewritten(&'static str),
}

const MODIFIERS: &[&str] = &["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "INTO"];

/// `database` is the session's default, for names that have none.
pub fn classify(tokens: &[Token], database: &str) -> LoggedStatement {
    let mut parser = Parser { tokens: MysqlTokens(tokens), database };
    parser.statement().unwrap_or(LoggedStatement::Other)
}

/// A DDL that has these effects on one table.
fn ddl_on(table: SourceName, effects: impl IntoIterator<Item = DdlEffect>) -> LoggedStatement {
    LoggedStatement::Define(effects.into_iter().map(|effect| (table.clone(), effect)).collect())
}

pub(super) struct Parser<'a> {
    pub tokens: MysqlTokens<'a>,
    pub database: &'a str,
}

impl<'a> Parser<'a> {
    fn statement(&mut self) -> Option<LoggedStatement> {
        let tokens = &mut self.tokens;
        if tokens.eat("SET STATEMENT") {
            while !tokens.advance()?.is("FOR") {}
        }
        Some(match tokens.name()?.to_ascii_uppercase().as_str() {
            "BEGIN" => LoggedStatement::Begin,
            "COMMIT" => LoggedStatement::Commit,
            "ROLLBACK" if tokens.eat("TO") => LoggedStatement::RollbackTo(self.savepoint()?),
            "ROLLBACK" => LoggedStatement::Rollback,
            "SAVEPOINT" => LoggedStatement::Savepoint(self.savepoint()?),
            "XA" => self.xa()?,
            "INSERT" | "REPLACE" => {
                while tokens.eat_any(MODIFIERS) {}
                LoggedStatement::Write(vec![self.table()?])
            }
            "UPDATE" => LoggedStatement::Write(self.before("SET").mentions()),
            "DELETE" => LoggedStatement::Write(self.before("WHERE").mentions()),
            "LOAD" | "WITH" => LoggedStatement::Write(self.mentions()),
            "SELECT" | "DO" => LoggedStatement::Call,
            "TRUNCATE" => {
                tokens.eat("TABLE");
                ddl_on(self.table()?, [DdlEffect::Emptied])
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

    fn xa(&mut self) -> Option<LoggedStatement> {
        let verb = self.tokens.name()?.to_ascii_uppercase();
        let one_phase = self.tokens.0.last()?.is("PHASE");
        let parts = self.tokens.0.iter().filter_map(|token| match token {
            Token::Text(part) | Token::Word(part) => Some(part.to_ascii_lowercase()),
            _ => None,
        });
        let xid = parts.collect::<Vec<_>>().join(" ");
        Some(match verb.as_str() {
            "START" | "BEGIN" => LoggedStatement::XaStart,
            "END" => LoggedStatement::XaEnd(xid),
            "COMMIT" if one_phase => LoggedStatement::Commit,
            "COMMIT" => LoggedStatement::XaCommit(xid),
            "ROLLBACK" => LoggedStatement::XaRollback(xid),
            _ => return None,
        })
    }

    fn create(&mut self) -> Option<LoggedStatement> {
        let replaces = self.tokens.eat("OR REPLACE");
        if replaces && self.tokens.eat_any(&["DATABASE", "SCHEMA"]) {
            return Some(LoggedStatement::DropDatabase(self.tokens.name()?.into()));
        }
        if self.tokens.eat("UNIQUE INDEX") {
            while !self.tokens.advance()?.is("ON") {}
            return Some(ddl_on(self.table()?, [DdlEffect::Reindexed { drops: replaces }]));
        }
        self.tokens.eat("TABLE").then_some(())?;
        let effect = if self.tokens.eat("IF NOT EXISTS") {
            DdlEffect::MayAppear
        } else {
            DdlEffect::Appears
        };
        let replaced = replaces.then_some(DdlEffect::Leaves);
        Some(ddl_on(self.table()?, replaced.into_iter().chain([effect])))
    }

    fn drop(&mut self) -> Option<LoggedStatement> {
        if self.tokens.eat_any(&["DATABASE", "SCHEMA"]) {
            self.tokens.eat("IF EXISTS");
            return Some(LoggedStatement::DropDatabase(self.tokens.name()?.into()));
        }
        if self.tokens.eat("INDEX") {
            self.tokens.eat("IF EXISTS");
            let is_key = self.tokens.name()?.eq_ignore_ascii_case("PRIMARY");
            let table = self.tokens.eat("ON").then(|| self.table())??;
            let key_dropped = DdlEffect::Rewritten("its primary key was dropped");
            return Some(match is_key {
                true => ddl_on(table, [DdlEffect::Altered(Vec::new()), key_dropped]),
                false => ddl_on(table, [DdlEffect::Reindexed { drops: true }]),
            });
        }
        self.tokens.eat_any(&["TABLE", "TABLES"]).then_some(())?;
        self.tokens.eat("IF EXISTS");
        let dropped = self.clauses().map(|mut clause| Some((clause.table()?, DdlEffect::Leaves)));
        dropped.collect::<Option<_>>().map(LoggedStatement::Define)
    }

    fn rename(&mut self) -> Option<LoggedStatement> {
        self.tokens.eat_any(&["TABLE", "TABLES"]).then_some(())?;
        self.tokens.eat("IF EXISTS");
        let mut effects = Vec::new();
        for mut clause in self.clauses() {
            effects.push((clause.table()?, DdlEffect::Leaves));
            while !clause.tokens.advance()?.is("TO") {}
            effects.push((clause.table()?, DdlEffect::Appears));
        }
        Some(LoggedStatement::Define(effects))
    }

    fn before(&self, keyword: &str) -> Self {
        let tokens = self.tokens.0.split(|token| token.is(keyword)).next().unwrap_or_default();
        Self { tokens: MysqlTokens(tokens), database: self.database }
    }

    pub fn clauses(&self) -> impl Iterator<Item = Parser<'a>> + use<'a> {
        let database = self.database;
        self.tokens.clauses().map(move |tokens| Parser { tokens, database })
    }

    pub fn table(&mut self) -> Option<SourceName> {
        let first = self.tokens.name()?;
        Some(match self.tokens.eat_mark('.') {
            true => SourceName::new(first, self.tokens.name()?),
            false => SourceName::new(self.database, first),
        })
    }

    /// Whatever in the rest could be the name of a table.
    pub fn mentions(&self) -> Vec<SourceName> {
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
        let LoggedStatement::Define(effects) = classify(&tokenize(text, SqlMode(4)), "d") else {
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
            ("ALTER TABLE t ADD INDEX (a, b), COMMENT 'x', ENGINE=InnoDB, LOCK=NONE", ""),
            ("ALTER TABLE t REORGANIZE PARTITION p0, p1 INTO (PARTITION p)", ""),
            (
                "ALTER TABLE t ADD c INT DEFAULT NULL",
                r#"d.t Altered(["add", "c", "int", "default", "null"])"#,
            ),
            ("/*!50100 ALTER TABLE t DROP `C` */", r#"d.t Altered(["drop", "c"]); d.t Drops("c")"#),
        ] {
            assert_eq!(effects(text), expected, "{text}");
        }
    }
}
