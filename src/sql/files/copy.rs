//! Has `COPY … TO 'path'` write what its name says, so that `FROM 'path'` reads it back.

use datafusion::sql::parser::CopyToStatement;
use datafusion::sql::sqlparser::ast::Value;

use super::listing::{endings_of, format_of};

/// Takes the format, compression and delimiter from the file's name, unless they are stated.
pub fn follow_name(copy: &mut CopyToStatement) {
    let (extension, compression) = endings_of(copy.target.rsplit('/').next().unwrap_or_default());
    let format = format_of(&extension);
    let is_said = copy.stored_as.as_ref().is_some_and(|said| !said.eq_ignore_ascii_case(format));
    if is_said || !matches!(format, "csv" | "json") {
        return;
    }
    copy.stored_as = Some(format.to_owned());
    let implied = [
        ("compression", compression.is_compressed().then(|| compression.to_string())),
        ("delimiter", (extension == "tsv").then(|| "\t".to_owned())),
    ];
    for (key, value) in implied {
        if !copy.options.iter().any(|(given, _)| given.to_lowercase().ends_with(key)) {
            let value = value.map(Value::SingleQuotedString);
            copy.options.extend(value.map(|value| (format!("format.{key}"), value)));
        }
    }
}
