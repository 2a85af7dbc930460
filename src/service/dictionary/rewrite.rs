//! Tells a query of the dictionary from one of the user's tables, and puts it into SQL that we can
//! plan.

use std::ops::ControlFlow;

use datafusion::common::Result;
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, CaseWhen, DataType, Expr, FunctionArguments, Ident, JoinOperator, ObjectName,
    Select, SelectItem, SetExpr, Statement, TableFactor, Value, Visitor, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use datafusion_pg_catalog::pg_catalog::PG_CATALOG_TABLES;
use datafusion_pg_catalog::sql::rules::{self, SqlStatementRewriteRule};
use itertools::Itertools;

use super::PG_CATALOG;
use super::functions::OF_SESSION;
use crate::sql::Engine;
use crate::walk::{Walk, WalkMut, walk_expressions};

pub const INFORMATION_SCHEMA: &str = "information_schema";
/// Tables of `pg_catalog` that are always empty here.
const EMPTY_TABLES: [&str; 13] = [
    "pg_attrdef",
    "pg_enum",
    "pg_foreign_table",
    "pg_inherits",
    "pg_matviews",
    "pg_partitioned_table",
    "pg_policy",
    "pg_publication",
    "pg_publication_rel",
    "pg_sequence",
    "pg_statistic_ext",
    "pg_trigger",
    "pg_auth_members",
];
const AGGREGATES: [&str; 9] =
    ["count", "sum", "min", "max", "array_agg", "string_agg", "json_agg", "bool_or", "bool_and"];

#[derive(Clone)]
pub struct Query {
    statement: Statement,
    /// Whether it may ask about the user's tables.
    pub needs_listing: bool,
}

/// `None` unless the text is a query all of whose tables are the dictionary's.
pub fn recognize(engine: &Engine, text: &str) -> Result<Option<Query>> {
    let is_telling = |token: &Token| {
        let Token::Word(word) = token else { return false };
        let word = word.value.to_lowercase();
        word.starts_with("pg_")
            || word == INFORMATION_SCHEMA
            || word == "regclass"
            || OF_SESSION.contains(&word.as_str())
    };
    // This also refuses a statement that is too deep to be parsed.
    if !engine.read(text)?.any(is_telling) {
        return Ok(None);
    }
    let Some(statement @ Statement::Query(_)) = parse(text, Parser::parse_statement) else {
        return Ok(None);
    };
    let mut tables = TableChecker::default();
    let is_ours = statement.walk(&mut tables).is_continue();
    let needs_listing = tables.count > 0 || text.to_lowercase().contains("regclass");
    Ok(is_ours.then(|| Query { needs_listing, ..Query::new(statement) }))
}

/// Counts the tables of a query, and stops at one that is neither the dictionary's nor a CTE.
#[derive(Default)]
struct TableChecker {
    count: usize,
    defined: Vec<String>,
}

impl Visitor for TableChecker {
    type Break = ();

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        let defined = query.with.iter().flat_map(|with| &with.cte_tables);
        self.defined.extend(defined.map(|table| table.alias.name.value.to_lowercase()));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        let TableFactor::Table { name, args: None, .. } = factor else {
            return ControlFlow::Continue(());
        };
        self.count += 1;
        let is_ours = match &parts(name)[..] {
            [.., schema, _] => schema == PG_CATALOG || schema == INFORMATION_SCHEMA,
            [table] => {
                PG_CATALOG_TABLES.contains(&table.as_str())
                    || table == "pg_user"
                    || self.defined.contains(table)
            }
            [] => false,
        };
        if is_ours { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}

fn parts(name: &ObjectName) -> Vec<String> {
    name.0.iter().filter_map(|part| part.as_ident()).map(|part| part.value.to_lowercase()).collect()
}

/// Whether the last part of the name is one of `names`.
fn is_one_of(name: &ObjectName, names: &[&str]) -> bool {
    parts(name).pop().is_some_and(|last| names.contains(&last.as_str()))
}

impl Query {
    pub fn new(mut statement: Statement) -> Self {
        _ = statement.walk_mut(&mut Respeller);
        let rules: [&dyn SqlStatementRewriteRule; 7] = [
            &rules::AliasDuplicatedProjectionRewrite,
            &rules::RewriteArrayAnyAllOperation,
            &rules::StripCallableQualifier,
            &rules::FixArrayLiteral,
            &rules::StripCollate,
            &rules::RewritePgCatalogOperator,
            &rules::RewriteRegCastToSubquery::new(),
        ];
        statement = rules.into_iter().fold(statement, |statement, rule| rule.rewrite(statement));
        Self { statement, needs_listing: true }
    }

    pub fn to_sql(&self) -> String {
        self.statement.to_string()
    }

    /// Each SELECT that can have no row keeps only the names of its columns.
    pub fn without_empty_parts(mut self) -> Self {
        _ = self.statement.walk_mut(&mut EmptySelectPruner);
        self
    }
}

/// Reads the start of `text` by one `rule` of PostgreSQL's grammar.
fn parse<T, E>(text: &str, rule: fn(&mut Parser<'static>) -> Result<T, E>) -> Option<T> {
    let parser = Parser::new(&PostgreSqlDialect {}).with_recursion_limit(256);
    rule(&mut parser.try_with_sql(text).ok()?).ok()
}

/// Replaces the PostgreSQL syntax that DataFusion cannot plan.
struct Respeller;

impl VisitorMut for Respeller {
    type Break = ();

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<()> {
        // The client's name for the catalog is not the dictionary's.
        name.0.drain(..name.0.len().saturating_sub(2));
        ControlFlow::Continue(())
    }

    /// PostgreSQL names a column after the function that gives it.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let names = select.projection.iter().map(name_of).collect_vec();
        for (item, name) in select.projection.iter_mut().zip(&names) {
            if let (SelectItem::UnnamedExpr(call @ Expr::Function(_)), Some(name)) = (&item, name)
                && names.iter().flatten().filter(|other| *other == name).count() == 1
            {
                *item = SelectItem::ExprWithAlias {
                    expr: call.clone(),
                    alias: Ident::with_quote('"', &name.value),
                };
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Some(respelt) = respell(expr).and_then(|text| parse(&text, Parser::parse_expr)) {
            *expr = respelt;
        }
        ControlFlow::Continue(())
    }
}

fn respell(expr: &Expr) -> Option<String> {
    let is_name = |expr: &Expr| match expr {
        Expr::Value(value) => {
            matches!(value.value, Value::SingleQuotedString(_) | Value::Placeholder(_))
        }
        expr => matches!(expr, Expr::Nested(_) | Expr::Function(_) | Expr::BinaryOp { .. }),
    };
    let bare = |name: &str| match name {
        "user" | "current_user" | "session_user" | "current_role" => {
            Some(format!("'{}'", crate::service::USER))
        }
        "current_catalog" => Some("current_database()".to_owned()),
        "current_schema" => Some("current_schema()".to_owned()),
        _ => None,
    };
    match expr {
        Expr::Cast { expr, data_type, .. } => {
            let name = if let DataType::Custom(name, _) = data_type {
                parts(name).pop()?
            } else {
                data_type.to_string().to_lowercase()
            };
            match name.as_str() {
                "regclass" if is_name(expr) => Some(format!("to_regclass({expr})")),
                "regclass" | "oid" => Some(format!("CAST({expr} AS INT)")),
                // The tables hold a function's name where PostgreSQL's hold its number.
                "regproc" => Some(format!("replace(CAST({expr} AS TEXT), 'pg_catalog.', '')")),
                "name" | "char" | "text" if matches!(data_type, DataType::Custom(..)) => {
                    Some(format!("CAST({expr} AS TEXT)"))
                }
                _ => None,
            }
        }
        Expr::CompoundFieldAccess { root, access_chain } => match &access_chain[..] {
            [AccessExpr::Dot(Expr::Identifier(field))] if matches!(**root, Expr::Nested(_)) => {
                Some(format!(
                    "get_field({root}, {})",
                    Value::SingleQuotedString(field.value.clone())
                ))
            }
            _ => None,
        },
        // No column has a default, an identity or a collation, and these lookups cannot be planned.
        Expr::Case { operand: None, conditions, else_result, .. } => {
            let [CaseWhen { condition, result: Expr::Subquery(_) }] = &conditions[..] else {
                return None;
            };
            let condition = condition.to_string();
            let lacking = ["atthasdef", "attidentity <> ''", "attcollation <> 0"];
            let otherwise = else_result.as_ref().map_or("NULL".to_owned(), ToString::to_string);
            lacking.iter().any(|it| condition.contains(it)).then_some(otherwise)
        }
        Expr::Like { negated, expr, pattern, escape_char: Some(escape), .. } => {
            let not = if *negated { "NOT" } else { "" };
            let escaped = format!("replace(replace({pattern}, '\\', '\\\\'), {escape}, '\\')");
            (escape.to_string() != "'\\'").then(|| format!("({expr} {not} LIKE {escaped})"))
        }
        Expr::Identifier(name) if name.quote_style.is_none() => bare(&name.value.to_lowercase()),
        Expr::Function(call) => match (parts(&call.name).pop()?.as_str(), &call.args) {
            (name, FunctionArguments::None) => bare(name),
            ("current_schemas", arguments)
                if arguments.to_string().eq_ignore_ascii_case("(false)") =>
            {
                Some("make_array(current_schema())".to_owned())
            }
            ("current_schemas", _) => Some("make_array('pg_catalog', current_schema())".to_owned()),
            ("array" | "array_agg", FunctionArguments::Subquery(query)) => {
                Some(format!("(SELECT array_agg(item) FROM ({query}) AS items(item))"))
            }
            ("to_regtype", FunctionArguments::List(list)) => Some(format!(
                "(SELECT min(known.oid) FROM pg_type known WHERE known.typname = {})",
                list.args.first()?
            )),
            (name @ ("generate_subscripts" | "_pg_expandarray"), FunctionArguments::List(list)) => {
                let array = list.args.first()?;
                let places =
                    format!("unnest(generate_series(1, CAST(array_length({array}) AS BIGINT)))");
                let with_items = format!("named_struct('x', unnest({array}), 'n', {places})");
                Some(if name == "generate_subscripts" { places } else { with_items })
            }
            _ => None,
        },
        _ => None,
    }
}

fn name_of(item: &SelectItem) -> Option<Ident> {
    match item {
        SelectItem::ExprWithAlias { alias: name, .. }
        | SelectItem::UnnamedExpr(Expr::Identifier(name)) => Some(name.clone()),
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(name)) => name.last().cloned(),
        SelectItem::UnnamedExpr(Expr::Function(call)) => parts(&call.name).pop().map(Ident::new),
        _ => None,
    }
}

/// Replaces each SELECT that can have no row with one that reads no table.
struct EmptySelectPruner;

impl VisitorMut for EmptySelectPruner {
    type Break = ();

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<()> {
        if empty(&mut query.body) {
            query.order_by = None;
        }
        ControlFlow::Continue(())
    }
}

/// Replaces the SELECTs of `body` that can have no row, and returns whether all were replaced.
fn empty(body: &mut SetExpr) -> bool {
    let select = match body {
        SetExpr::SetOperation { left, right, .. } => return empty(left) & empty(right),
        SetExpr::Select(select) if has_no_rows(select) => select,
        _ => return false,
    };
    let names = select
        .projection
        .iter()
        .zip(1..)
        .map(|(item, place)| name_of(item).unwrap_or(Ident::new(format!("column{place}"))));
    let text =
        format!("SELECT {} WHERE false", names.map(|name| format!("NULL AS {name}")).join(", "));
    parse(&text, Parser::parse_select).map(|parsed| **select = parsed).is_some()
}

fn has_no_rows(select: &Select) -> bool {
    let is_inner = |join: &&ast::Join| {
        matches!(
            join.join_operator,
            JoinOperator::Join(_) | JoinOperator::Inner(_) | JoinOperator::CrossJoin(_)
        )
    };
    let is_left = |join: &ast::Join| {
        matches!(join.join_operator, JoinOperator::Left(_) | JoinOperator::LeftOuter(_))
    };
    let kept = select
        .from
        .iter()
        .filter(|from| from.joins.iter().all(|join| is_inner(&join) || is_left(join)));
    let mut required = kept.flat_map(|from| {
        from.joins.iter().filter(is_inner).map(|join| &join.relation).chain([&from.relation])
    });
    let is_empty = |factor: &TableFactor| matches!(factor, TableFactor::Table { name, .. } if is_one_of(name, &EMPTY_TABLES));
    let gives_a_row_anyway = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
            let found = walk_expressions(expr, |expr| match expr {
                Expr::Subquery(_) => ControlFlow::Break(false),
                Expr::Function(call) if is_one_of(&call.name, &AGGREGATES) => {
                    ControlFlow::Break(true)
                }
                _ => ControlFlow::Continue(()),
            });
            found.break_value().unwrap_or(false)
        }
        _ => true,
    };
    required.any(is_empty) && !select.projection.iter().any(gives_a_row_anyway)
}
