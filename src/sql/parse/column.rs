//! A column's definition, as CREATE TABLE and ALTER TABLE share it.

use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::sql::sqlparser::ast::{Expr, UnaryOperator, Value};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, Precedence};

use super::types::data_type;
use super::words::Words;
use crate::format::schema_change::ColumnPosition;
use crate::format::types::DataField;

const CONSTRAINTS: [&str; 4] = ["UNIQUE", "CHECK", "FOREIGN KEY", "REFERENCES"];

pub struct DeclaredColumn {
    pub field: DataField,
    pub is_key: bool,
}

/// What follows a column's name: `type [NOT NULL] [DEFAULT v] [PRIMARY KEY] [COMMENT 'text']`.
pub fn definition(words: &mut Words, name: String) -> Result<DeclaredColumn> {
    if words.at("AS") {
        return not_impl_err!(
            "the computed column {name} is supported only in a sync's ADD COLUMN"
        );
    }
    let mut column =
        DeclaredColumn { field: DataField::new(0, name, data_type(words)?), is_key: false };
    loop {
        if words.eat("NOT NULL") {
            column.field.data_type.nullable = false;
        } else if words.eat("DEFAULT") {
            column.field.default_value = default_value(words)?;
        } else if words.eat("PRIMARY KEY") {
            words.eat("NOT ENFORCED");
            column.is_key = true;
        } else if let Some(comment) = words.comment()? {
            column.field.description = Some(comment);
        } else if !words.eat("NULL") {
            refuse_constraints(words)?;
            let derived = ["METADATA", "GENERATED", "AUTO_INCREMENT", "AUTOINCREMENT", "COLLATE"];
            words.refuse(&derived, "a Paimon column holds just what is written to it")?;
            return Ok(column);
        }
    }
}

pub fn refuse_constraints(words: &Words) -> Result<()> {
    words.refuse(&CONSTRAINTS, "a Paimon table has only PRIMARY KEY and NOT NULL")
}

/// A literal, spelt as a schema file stores it.
pub fn default_value(words: &mut Words) -> Result<Option<String>> {
    // Only as far as a comparison binds, or a following NOT NULL would be read as an operator.
    literal(&words.parser.parse_subexpr(GenericDialect.prec_value(Precedence::Eq))?)
}

fn literal(expression: &Expr) -> Result<Option<String>> {
    match expression {
        Expr::Value(value) if value.value == Value::Null => Ok(None),
        Expr::Value(value) => Ok(Some(value.to_string())),
        Expr::TypedString(typed) => Ok(Some(typed.value.to_string())),
        Expr::UnaryOp { op: UnaryOperator::Minus | UnaryOperator::Plus, expr }
            if matches!(**expr, Expr::Value(_)) =>
        {
            Ok(Some(expression.to_string()))
        }
        Expr::Nested(inner) => literal(inner),
        _ => plan_err!("DEFAULT {expression} is not a literal, and Paimon stores only literals"),
    }
}

/// `[FIRST | LAST | AFTER column | BEFORE column]`
pub fn position(words: &mut Words) -> Result<Option<ColumnPosition>> {
    Ok(if words.eat("FIRST") {
        Some(ColumnPosition::First)
    } else if words.eat("LAST") {
        Some(ColumnPosition::Last)
    } else if words.eat("AFTER") {
        Some(ColumnPosition::After(words.identifier()?.value))
    } else if words.eat("BEFORE") {
        Some(ColumnPosition::Before(words.identifier()?.value))
    } else {
        None
    })
}
