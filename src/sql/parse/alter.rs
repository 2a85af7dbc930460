//! ALTER TABLE and COMMENT ON, as Flink, Spark, PostgreSQL and MySQL spell them.

use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::column::{self, refuse_constraints};
use super::types::data_type;
use super::words::Words;
use crate::format::schema_change::SchemaChange;
use crate::format::types::DataField;
use crate::sql::statement::{AlterStep, Alteration, Condition, Statement};

/// A column's name, followed by the names of any fields within it.
type DottedName = Vec<String>;
/// Parses what follows one verb of ALTER TABLE, such as ADD.
type AlterParser = fn(&mut Words, &mut AlterSteps) -> Result<()>;

#[derive(Default)]
struct AlterSteps {
    steps: Vec<AlterStep>,
    /// Whether the current ADD or DROP said IF [NOT] EXISTS.
    lenient: bool,
}

impl AlterSteps {
    fn push(&mut self, change: SchemaChange) {
        self.push_if(Condition::Always, change);
    }

    fn push_if(&mut self, condition: Condition, change: SchemaChange) {
        self.steps.push(AlterStep { change, condition });
    }
}

pub fn table(words: &mut Words) -> Result<Statement> {
    let if_exists = words.eat("IF EXISTS");
    let name = words.name()?;
    let alteration = if words.eat("RENAME TO") {
        Alteration::Rename(words.name()?)
    } else if words.at("DROP IF EXISTS PARTITION")
        || (words.at("DROP PARTITION") && *words.peek(2) == Token::LParen)
    {
        drop_partitions(words)?
    } else if let Some(alteration) = super::tag::alteration(words)? {
        alteration
    } else {
        Alteration::Schema(steps(words)?)
    };
    Ok(Statement::AlterTable { name, if_exists, alteration })
}

/// What follows `COMMENT ON`.
pub fn comment_on(words: &mut Words) -> Result<Statement> {
    let on_column = words.eat("COLUMN");
    if !on_column {
        words.expect("TABLE")?;
    }
    let mut name = words.name()?;
    words.expect("IS")?;
    let comment = if words.eat("NULL") { None } else { Some(words.string()?) };
    let change = match name.pop_if(|_| on_column) {
        Some(column) if name.is_empty() => return plan_err!("name the table too: table.{column}"),
        Some(column) => SchemaChange::SetComment { path: vec![column.value], comment },
        None => SchemaChange::SetTableComment(comment),
    };
    let alteration = Alteration::Schema(vec![AlterStep { change, condition: Condition::Always }]);
    Ok(Statement::AlterTable { name, if_exists: false, alteration })
}

fn drop_partitions(words: &mut Words) -> Result<Alteration> {
    words.expect("DROP")?;
    let if_exists = words.eat("IF EXISTS");
    let partitions = words.separated(|words| {
        words.eat("DROP");
        if words.at("PARTITION") { words.partition() } else { words.expected("PARTITION") }
    })?;
    Ok(Alteration::DropPartitions { partitions, if_exists })
}

/// `action, …`, where an entry with no verb of its own repeats the one before it.
fn steps(words: &mut Words) -> Result<Vec<AlterStep>> {
    let (mut steps, mut action) = (AlterSteps::default(), None);
    words.separated(|words| {
        action = verb(words, &mut steps)?.or(action);
        match action {
            Some(action) => action(words, &mut steps),
            None => words.expected("ADD, ALTER, DROP, MODIFY, RENAME, RESET or SET"),
        }
    })?;
    Ok(steps.steps)
}

fn verb(words: &mut Words, steps: &mut AlterSteps) -> Result<Option<AlterParser>> {
    words.refuse(
        &[
            "ADD PRIMARY KEY",
            "DROP PRIMARY KEY",
            "MODIFY PRIMARY KEY",
            "ADD CONSTRAINT",
            "DROP CONSTRAINT",
        ],
        "a table's key is fixed, so copy the rows with CREATE TABLE … AS SELECT",
    )?;
    words.refuse(
        &["ADD PARTITION", "ADD IF NOT EXISTS PARTITION"],
        "a partition exists once it has rows",
    )?;
    words.refuse(
        &["ADD WATERMARK FOR", "MODIFY WATERMARK FOR"],
        "it belongs to Flink's streaming queries",
    )?;
    let is_comment =
        words.at("COMMENT") && matches!(words.peek(1), Token::Eq | Token::SingleQuotedString(_));
    Ok(Some(if is_comment || words.at("SET COMMENT") {
        words.eat("SET");
        table_comment
    } else if words.eat_any(&["SET TBLPROPERTIES", "SET"]) {
        set_options
    } else if words.eat_any(&["UNSET TBLPROPERTIES IF EXISTS", "UNSET TBLPROPERTIES", "RESET"]) {
        reset_options
    } else if words.eat_any(&["ADD COLUMNS", "ADD COLUMN", "ADD"]) {
        steps.lenient = words.eat("IF NOT EXISTS");
        |words, steps| words.one_or_list(|words| add(words, steps)).map(drop)
    } else if words.eat_any(&["DROP COLUMNS", "DROP COLUMN", "DROP"]) {
        steps.lenient = words.eat("IF EXISTS");
        |words, steps| words.one_or_list(|words| drop_column(words, steps)).map(drop)
    } else if words.eat_any(&["MODIFY COLUMN", "MODIFY"]) {
        |words, steps| words.one_or_list(|words| modify(words, steps)).map(drop)
    } else if words.eat_any(&["RENAME COLUMN", "RENAME"]) {
        rename
    } else if words.eat_any(&["ALTER COLUMN", "ALTER", "CHANGE COLUMN", "CHANGE"]) {
        alter_column
    } else {
        return Ok(None);
    }))
}

fn table_comment(words: &mut Words, steps: &mut AlterSteps) -> Result<()> {
    let Some(comment) = words.comment()? else { return words.expected("COMMENT") };
    steps.push(SchemaChange::SetTableComment(Some(comment)));
    Ok(())
}

/// Flink and Spark both set a table's comment as if it were an option.
fn set_options(words: &mut Words, steps: &mut AlterSteps) -> Result<()> {
    for (key, value) in words.options()? {
        steps.push(match key.as_str() {
            "comment" => SchemaChange::SetTableComment(Some(value)),
            _ => SchemaChange::SetOption { key, value },
        });
    }
    Ok(())
}

fn reset_options(words: &mut Words, steps: &mut AlterSteps) -> Result<()> {
    for key in words.list(Words::option_text)? {
        steps.push(match key.as_str() {
            "comment" => SchemaChange::SetTableComment(None),
            _ => SchemaChange::ResetOption { key },
        });
    }
    Ok(())
}

fn path(words: &mut Words) -> Result<DottedName> {
    Ok(words.name()?.into_iter().map(|part| part.value).collect())
}

fn definition(words: &mut Words, path: &DottedName) -> Result<DataField> {
    let column = column::definition(words, path.last().cloned().unwrap_or_default())?;
    if column.is_key {
        return not_impl_err!(
            "{} cannot become the PRIMARY KEY: a table's key is fixed",
            path.join(".")
        );
    }
    Ok(column.field)
}

fn add(words: &mut Words, steps: &mut AlterSteps) -> Result<()> {
    if *words.peek(1) == Token::LParen || words.at("FOREIGN KEY") {
        refuse_constraints(words)?;
    }
    let path = path(words)?;
    let field = definition(words, &path)?;
    let parent = path[..path.len() - 1].to_vec();
    let condition = if steps.lenient { Condition::Missing(path) } else { Condition::Always };
    let position = column::position(words)?;
    steps.push_if(condition, SchemaChange::AddColumn { parent, field, position });
    Ok(())
}

fn drop_column(words: &mut Words, steps: &mut AlterSteps) -> Result<()> {
    let path = path(words)?;
    words.eat("RESTRICT");
    let condition = if steps.lenient { Condition::Exists(path.clone()) } else { Condition::Always };
    steps.push_if(condition, SchemaChange::DropColumn { path });
    Ok(())
}

fn rename(words: &mut Words, steps: &mut AlterSteps) -> Result<()> {
    let path = path(words)?;
    words.expect("TO")?;
    steps.push(SchemaChange::RenameColumn { path, new_name: words.identifier()?.value });
    Ok(())
}

fn modify(words: &mut Words, steps: &mut AlterSteps) -> Result<()> {
    let path = path(words)?;
    redefine(words, steps, path)
}

/// Type and nullability become what is written. A comment or default that is left out stays.
fn redefine(words: &mut Words, steps: &mut AlterSteps, path: DottedName) -> Result<()> {
    let field = definition(words, &path)?;
    let nullable = field.data_type.nullable;
    steps.push(SchemaChange::SetType { path: path.clone(), data_type: field.data_type });
    let condition = Condition::NotKey(path.clone());
    steps.push_if(condition, SchemaChange::SetNullable { path: path.clone(), nullable });
    if field.description.is_some() {
        steps.push(SchemaChange::SetComment { path: path.clone(), comment: field.description });
    }
    if field.default_value.is_some() {
        steps.push(SchemaChange::SetDefault { path: path.clone(), value: field.default_value });
    }
    if let Some(position) = column::position(words)? {
        steps.push(SchemaChange::MoveColumn { path, position });
    }
    Ok(())
}

/// `column change…`, or MySQL's and Hive's `column new_name definition`.
fn alter_column(words: &mut Words, steps: &mut AlterSteps) -> Result<()> {
    let path = path(words)?;
    let before = steps.steps.len();
    while let Some(change) = column_change(words, path.clone())? {
        steps.push(change);
    }
    words.refuse(&["USING"], "stored values are converted by Paimon's own rules")?;
    if steps.steps.len() > before {
        return Ok(());
    }
    if !matches!((words.peek(0), words.peek(1)), (Token::Word(_), Token::Word(_)))
        || words.at("SET")
    {
        return words
            .expected("TYPE, COMMENT, FIRST, AFTER, or SET or DROP of NOT NULL or DEFAULT");
    }
    let new_name = words.identifier()?.value;
    redefine(words, steps, path.clone())?;
    if path.last() != Some(&new_name) {
        steps.push(SchemaChange::RenameColumn { path, new_name });
    }
    Ok(())
}

fn column_change(words: &mut Words, path: DottedName) -> Result<Option<SchemaChange>> {
    Ok(Some(if words.eat_any(&["TYPE", "SET DATA TYPE"]) {
        let data_type = data_type(words)?;
        if !data_type.nullable {
            return plan_err!("TYPE leaves nullability as it is: use SET NOT NULL");
        }
        SchemaChange::SetType { path, data_type }
    } else if words.eat("SET NOT NULL") {
        SchemaChange::SetNullable { path, nullable: false }
    } else if words.eat("DROP NOT NULL") {
        SchemaChange::SetNullable { path, nullable: true }
    } else if words.eat("SET DEFAULT") {
        SchemaChange::SetDefault { path, value: column::default_value(words)? }
    } else if words.eat("DROP DEFAULT") {
        SchemaChange::SetDefault { path, value: None }
    } else if let Some(comment) = words.comment()? {
        SchemaChange::SetComment { path, comment: Some(comment) }
    } else if let Some(position) = column::position(words)? {
        SchemaChange::MoveColumn { path, position }
    } else {
        return Ok(None);
    }))
}
