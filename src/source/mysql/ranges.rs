//! The SQL that cuts a table into ranges of its key, in the server's own order.

use datafusion::common::{Result, exec_datafusion_err};
use itertools::Itertools;

use super::connect::quote;
use super::definition::{MysqlColumn, MysqlDefinition};
use crate::source::database::KeyBound;

/// The quoted columns of a table's key, each with the form of its literals.
pub struct KeyRanges(Vec<(String, LiteralForm)>);

/// How a value is written in a query. A bound holds each as the hex of its bytes.
enum LiteralForm {
    Number,
    Printed,
    /// In this character set, which may be `binary`.
    Stored(String),
}

impl KeyRanges {
    /// `None` for a key that the server sorts otherwise than it compares, such as an ENUM.
    pub fn of(definition: &MysqlDefinition) -> Option<Self> {
        let key = definition.unique_keys.first().unwrap_or(&definition.key);
        let part =
            |name: &String| Some((quote(name), form_of(definition.column(&name.to_lowercase())?)?));
        key.iter().map(part).collect::<Option<_>>().filter(|_| !key.is_empty()).map(Self)
    }

    pub fn order(&self) -> String {
        self.0.iter().map(|(column, _)| column).join(", ")
    }

    /// What to select for a bound.
    pub fn selection(&self) -> String {
        let hex = |(column, form): &(String, LiteralForm)| match form {
            LiteralForm::Stored(_) => format!("HEX({column})"),
            LiteralForm::Number | LiteralForm::Printed => format!("HEX(CAST({column} AS CHAR))"),
        };
        self.0.iter().map(hex).join(", ")
    }

    pub fn condition(&self, after: Option<&KeyBound>, last: Option<&KeyBound>) -> Result<String> {
        let sides = [(after, ">", ">"), (last, "<", "<=")].into_iter();
        let sides =
            sides.filter_map(|(bound, strict, last)| Some(self.compare(bound?, strict, last)));
        Ok(sides.chain([Ok("TRUE".into())]).collect::<Result<Vec<_>>>()?.join(" AND "))
    }

    /// Compares column by column, because MySQL uses no index for `(a, b) > (1, 2)`.
    fn compare(&self, bound: &KeyBound, strict: &str, last: &str) -> Result<String> {
        let mut condition = None;
        for ((column, form), value) in self.0.iter().zip(&bound.0).rev() {
            let value = literal(form, value)
                .ok_or_else(|| exec_datafusion_err!("a saved key is damaged"))?;
            condition = Some(match condition {
                None => format!("{column} {last} {value}"),
                Some(rest) => {
                    format!("({column} {strict} {value} OR {column} = {value} AND {rest})")
                }
            });
        }
        condition.ok_or_else(|| exec_datafusion_err!("a saved key is empty"))
    }
}

fn form_of(column: &MysqlColumn) -> Option<LiteralForm> {
    Some(match column.parsed()?.name.as_str() {
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "decimal" => LiteralForm::Number,
        "date" | "datetime" | "timestamp" | "uuid" => LiteralForm::Printed,
        "char" | "varchar" | "binary" | "varbinary" => {
            LiteralForm::Stored(column.charset.clone().unwrap_or_else(|| "binary".into()))
        }
        _ => return None,
    })
}

fn literal(form: &LiteralForm, digits: &str) -> Option<String> {
    let bytes = hex::decode(digits).ok()?;
    match form {
        LiteralForm::Number => String::from_utf8(bytes).ok().filter(|text| {
            text.trim_start_matches('-').bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.'))
        }),
        LiteralForm::Printed => Some(format!("_utf8mb4 x'{digits}'")),
        LiteralForm::Stored(charset) => Some(format!("_{charset} x'{digits}'")),
    }
}
