//! CREATE VIEW, whose query is kept as it was typed.

use datafusion::common::{Result, plan_err};

use super::words::Words;
use crate::sql::script::Offsets;
use crate::sql::statement::{CreateView, IfExists, Name, Statement};

/// What follows the name. `text` is the whole statement.
pub fn create(words: &mut Words, name: Name, if_exists: IfExists, text: &str) -> Result<Statement> {
    let has_columns = !words.at("AS") && !words.at("COMMENT");
    let columns = if has_columns { words.list(Words::column_name)? } else { Vec::new() };
    let comment = words.comment()?;
    let end = words.parser.peek_token_ref().span.end;
    words.expect("AS")?;
    if words.at_end() {
        return plan_err!("a view needs a query after AS");
    }
    while !words.at_end() {
        words.parser.advance_token();
    }
    let query = text[Offsets::new(text).advance_to(end)..].trim().to_owned();
    Ok(Statement::CreateView(Box::new(CreateView { name, if_exists, columns, comment, query })))
}
