//! Respells Spark's `explode`, `posexplode` and `inline` as UNNEST: in FROM, in a LATERAL VIEW and
//! in a select list.

use std::ops::ControlFlow;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, Ident, Join, JoinConstraint, JoinOperator, LateralView,
    ObjectName, Select, SelectItem, TableAlias, TableAliasColumnDef, TableFactor, TableWithJoins,
    Value, VisitorMut,
};

use super::flow;
use super::literals::string;
use super::scope::{Scopes, VisibleColumn};
use crate::functions::is_free;
use crate::functions::spellings::{arguments, call};
use crate::sql::compat::lateral_unnest::layout::{Generator, UnnestOutput};

/// Functions that give a map.
const MAPS: [&str; 5] = ["map", "make_map", "map_from_arrays", "map_from_entries", "str_to_map"];

/// Marks each generator, and moves those of FROM and LATERAL VIEW into an UNNEST.
pub struct GeneratorRewriter<'a>(pub &'a SessionState);

impl VisitorMut for GeneratorRewriter<'_> {
    type Break = DataFusionError;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        flow(self.mark_select_list(select).and_then(|()| {
            let views = std::mem::take(&mut select.lateral_views);
            views.into_iter().try_for_each(|view| self.join_view(view, &mut select.from))
        }))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Self::Break> {
        let (name, given, alias) = match factor {
            TableFactor::Table { name, args: Some(given), alias, .. } => (name, &given.args, alias),
            TableFactor::Function { name, args, alias, .. } => (name, &*args, alias),
            _ => return ControlFlow::Continue(()),
        };
        if let Some(name) = self.generator_name(name)
            && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(collection))] = &given[..]
        {
            *factor = unnest(&name, collection.clone(), alias.take());
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        match expr {
            Expr::Function(function) if self.generator_name(&function.name).is_some() => {
                flow(plan_err!("{expr} must stand alone in a select list, or in a LATERAL VIEW"))
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

impl GeneratorRewriter<'_> {
    /// The name in lower case, if it is a generator's and the application has no such function.
    fn generator_name(&self, name: &ObjectName) -> Option<String> {
        let name = name.to_string().to_lowercase();
        Generator::named(&name)?;
        (is_free(self.0, &name) && !self.0.table_functions().contains_key(&name)).then_some(name)
    }

    /// The name and the argument of the generator that an expression calls.
    fn generator_in(&self, expr: &mut Expr) -> Result<Option<(String, Expr)>> {
        let Expr::Function(function) = expr else { return Ok(None) };
        let Some(name) = self.generator_name(&function.name) else { return Ok(None) };
        match arguments(function).as_deref() {
            Some([collection]) => Ok(Some((name, (**collection).clone()))),
            _ => plan_err!("{name} takes one array or map"),
        }
    }

    fn mark_select_list(&self, select: &mut Select) -> Result<()> {
        let mut has_one = false;
        for item in &mut select.projection {
            let Some((expr, names)) = parts(item) else { continue };
            let Some((name, collection)) = self.generator_in(expr)? else { continue };
            if name.starts_with("inline") || std::mem::replace(&mut has_one, true) {
                return plan_err!(
                    "a select list takes one explode or posexplode: move {expr} to a LATERAL VIEW"
                );
            }
            let fewest = 1 + usize::from(name.starts_with("pos"));
            if ![0, fewest, fewest + 1].contains(&names.len()) {
                return plan_err!(
                    "{name} gives {fewest} columns for an array, and one more for a map"
                );
            }
            *expr = call(&Generator::mark(&name), [collection]);
        }
        Ok(())
    }

    fn join_view(&self, mut view: LateralView, from: &mut Vec<TableWithJoins>) -> Result<()> {
        let Some((mut name, collection)) = self.generator_in(&mut view.lateral_view)? else {
            return plan_err!(
                "LATERAL VIEW takes explode, posexplode or inline, not {}",
                view.lateral_view
            );
        };
        if view.outer && !name.ends_with("_outer") {
            name += "_outer";
        }
        let table = view.lateral_view_name.0.last().and_then(|part| part.as_ident());
        let column = |name| TableAliasColumnDef { name, data_type: None };
        let names = view.lateral_col_alias.into_iter().filter(|name| !name.value.is_empty());
        let columns = names.map(column).collect();
        let alias =
            table.map(|name| TableAlias { explicit: true, name: name.clone(), columns, at: None });
        let relation = unnest(&name, collection, alias);
        let join_operator = JoinOperator::CrossJoin(JoinConstraint::None);
        match from.last_mut() {
            Some(tables) => tables.joins.push(Join { relation, global: false, join_operator }),
            None => from.push(TableWithJoins { relation, joins: Vec::new() }),
        }
        Ok(())
    }
}

fn unnest(generator: &str, collection: Expr, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::UNNEST {
        alias,
        array_exprs: vec![call(&Generator::mark(generator), [collection])],
        with_offset: false,
        with_offset_alias: None,
        with_ordinality: false,
    }
}

fn parts(item: &mut SelectItem) -> Option<(&mut Expr, &[Ident])> {
    match item {
        SelectItem::UnnamedExpr(expr) => Some((expr, &[])),
        SelectItem::ExprWithAlias { expr, alias } => Some((expr, std::slice::from_ref(alias))),
        SelectItem::ExprWithAliases { expr, aliases } => Some((expr, aliases)),
        _ => None,
    }
}

impl Scopes {
    /// Turns the generator of a select list into one `unnest` for each of its columns. DataFusion
    /// advances them together.
    pub fn expand_generator(&self, items: &mut Vec<SelectItem>) {
        let expanded = |(at, item)| Some((at, self.expanded(item)?));
        if let Some((at, columns)) = items.iter_mut().enumerate().find_map(expanded) {
            items.splice(at..=at, columns);
        }
    }

    fn expanded(&self, item: &mut SelectItem) -> Option<Vec<SelectItem>> {
        let (Expr::Function(function), names) = parts(item)? else { return None };
        let (generator, is_outer) = Generator::marked(function)?;
        let collection = arguments(function)?.pop()?;
        let has_positions = generator == Generator::PosExplode;
        let is_map = match (&*collection, names.len()) {
            (Expr::Function(maker), 0) => MAPS.contains(&&*maker.name.to_string().to_lowercase()),
            (_, 0) => matches!(self.type_of(collection), DataType::Map(..)),
            (_, count) => count == 2 + usize::from(has_positions),
        };
        let part = |function| call(function, [collection.clone()]);
        let mut arrays = match is_map {
            true => vec![("key", part("map_keys")), ("value", part("map_values"))],
            false => vec![("col", collection.clone())],
        };
        if has_positions {
            let length = call("array_length", [arrays[0].1.clone()]);
            let length = call("arrow_cast", [length, string("Int64".to_owned())]);
            let zero = Expr::value(Value::Number("0".to_owned(), false));
            arrays.insert(0, ("pos", call("range", [zero, length])));
        }
        let column = |(at, (own, array)): (usize, (&str, Expr))| SelectItem::ExprWithAlias {
            expr: call(if is_outer { "unnest_outer" } else { "unnest" }, [array]),
            alias: names.get(at).cloned().unwrap_or_else(|| Ident::new(own)),
        };
        Some(arrays.into_iter().enumerate().map(column).collect())
    }

    /// The columns of an UNNEST in FROM, before any are renamed.
    pub fn unnested(
        &self,
        given: &mut [Expr],
        with_ordinality: bool,
        alias: Option<&TableAlias>,
    ) -> Vec<VisibleColumn> {
        let (generator, _, collections) = Generator::of(given, with_ordinality);
        let types: Vec<_> = collections.into_iter().map(|it| self.type_of(it)).collect();
        let outputs = generator.outputs(&types, alias.map_or(0, |alias| alias.columns.len()));
        let column = |output: UnnestOutput| {
            let name = match alias.filter(|_| generator.takes_table_name(&output)) {
                Some(TableAlias { name, .. }) if name.quote_style.is_some() => name.value.clone(),
                Some(TableAlias { name, .. }) => name.value.to_lowercase(),
                None => output.name,
            };
            VisibleColumn { name, data_type: output.data_type }
        };
        outputs.into_iter().map(column).collect()
    }
}
