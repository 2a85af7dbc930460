//! Spells each unquoted column name as its table does, and quotes it so that DataFusion keeps the
//! case.
//!
//! A name that we cannot resolve is left as it is, for DataFusion to find or to report.

use std::ops::ControlFlow;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{
    self, Assignment, AssignmentTarget, Expr, FromTable, JoinConstraint, JoinOperator, MergeAction,
    MergeInsertKind, ObjectName, Query, Select, SelectItem, SetExpr, SetQuantifier, TableAlias,
    TableFactor, TableWithJoins, UpdateTableFromKind, VisitMut, VisitorMut,
};

use super::literals::{holds_decimal, make_outputs_exact};
use super::scope::{Scopes, VisibleColumn, VisibleRelation, keep_case, respell_as_one_of};
use super::{BoundSession, keep_digits, write_of};
use crate::format::arrow::in_zone;
use crate::sql::ast::{identifier, last_part};
use crate::sql::compat::names_in_any_case;
use crate::sql::names::exactly;
use crate::sql::zone;
use crate::walk::WalkMut;

pub fn respell(bound: &BoundSession, statement: &mut Statement) {
    let mut schemas = bound.tables.values().map(|table| table.schema());
    let writes_decimals = write_of(statement).is_some()
        && schemas
            .any(|schema| schema.fields().iter().any(|field| holds_decimal(field.data_type())));
    let mut resolver =
        ColumnResolver { bound, scopes: Scopes::default(), queries: Vec::new(), writes_decimals };
    match statement {
        Statement::Statement(statement) => {
            resolver.in_new_scope(|resolver| resolver.statement(statement))
        }
        Statement::Explain(explain) => respell(bound, &mut explain.statement),
        Statement::CopyTo(copy) => {
            if let CopyToSource::Query(query) = &mut copy.source {
                resolver.query(query);
            }
        }
        Statement::CreateExternalTable(_) | Statement::Reset(_) => {}
    }
}

/// Walks a statement clause by clause, and tracks which columns are visible in each.
struct ColumnResolver<'a> {
    bound: &'a BoundSession,
    scopes: Scopes,
    /// The WITH queries in reach.
    queries: Vec<VisibleRelation>,
    /// Whether the statement writes and one of its tables has a decimal, which the literals of a
    /// subquery may then end up in.
    writes_decimals: bool,
}

impl ColumnResolver<'_> {
    fn statement(&mut self, statement: &mut ast::Statement) {
        match statement {
            ast::Statement::Update(update) => {
                let target = self.from(&mut update.table);
                if let Some(
                    UpdateTableFromKind::BeforeSet(tables) | UpdateTableFromKind::AfterSet(tables),
                ) = &mut update.from
                {
                    tables.iter_mut().for_each(|table| _ = self.from(table));
                }
                self.assignments(&mut update.assignments, &target);
                self.expressions(&mut update.selection);
            }
            ast::Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(tables) | FromTable::WithoutKeyword(tables)) =
                    &mut delete.from;
                let tables = tables.iter_mut().chain(delete.using.iter_mut().flatten());
                tables.for_each(|table| _ = self.from(table));
                self.expressions(&mut delete.selection);
            }
            ast::Statement::Merge(merge) => self.merge(merge),
            other => self.expressions(other),
        }
    }

    fn merge(&mut self, merge: &mut ast::Merge) {
        let target = self.factor(&mut merge.table);
        self.factor(&mut merge.source);
        self.expressions(&mut merge.on);
        for clause in &mut merge.clauses {
            match &mut clause.action {
                MergeAction::Update(update) => self.assignments(&mut update.assignments, &target),
                MergeAction::Insert(insert) => {
                    let listed = insert.columns.iter_mut().map(|name| {
                        last_part(name).and_then(|name| respell_as_one_of(name, &target))
                    });
                    let listed: Vec<_> = listed.collect();
                    let columns =
                        if listed.is_empty() { target.iter().map(Some).collect() } else { listed };
                    if let MergeInsertKind::Values(values) = &mut insert.kind {
                        let rows = values.rows.iter_mut().map(|row| row.content.iter_mut());
                        for (value, column) in rows.flat_map(|row| row.zip(&columns)) {
                            column.inspect(|column| keep_digits(value, &column.data_type));
                        }
                    }
                }
                MergeAction::Delete { .. } => {}
            }
            self.expressions(clause);
        }
    }

    fn assignments(&mut self, assignments: &mut [Assignment], target: &[VisibleColumn]) {
        for Assignment { target: assigned, value } in assignments {
            let names = match assigned {
                AssignmentTarget::ColumnName(name) => std::slice::from_mut(name),
                AssignmentTarget::Tuple(names) => names,
            };
            for name in names {
                let mut path: Vec<_> = name.0.iter_mut().filter_map(identifier).collect();
                let column = match &mut path[..] {
                    [column] => respell_as_one_of(column, target).cloned(),
                    path => self.scopes.respell(path),
                };
                column.inspect(|column| keep_digits(value, &column.data_type));
            }
            self.expressions(value);
        }
    }

    fn subquery(&mut self, query: &mut Query) -> Vec<VisibleColumn> {
        if self.writes_decimals {
            make_outputs_exact(&mut query.body);
        }
        self.query(query)
    }

    /// Returns the query's columns.
    fn query(&mut self, query: &mut Query) -> Vec<VisibleColumn> {
        let outer_queries = self.queries.len();
        if let Some(with) = &mut query.with {
            for cte in &mut with.cte_tables {
                if with.recursive
                    && let SetExpr::SetOperation { left, .. } = &mut *cte.query.body
                {
                    let columns = self.in_new_scope(|resolver| resolver.body(left));
                    self.queries.push(aliased(&mut cte.alias, columns));
                }
                let columns = self.subquery(&mut cte.query);
                self.queries.push(aliased(&mut cte.alias, columns));
            }
        }
        let columns = self.in_new_scope(|resolver| {
            let columns = resolver.body(&mut query.body);
            resolver.in_new_scope(|resolver| {
                resolver.scopes.add(VisibleRelation { name: None, columns: columns.clone() });
                resolver.expressions(&mut query.order_by);
                resolver.expressions(&mut query.limit_clause);
                resolver.expressions(&mut query.pipe_operators);
            });
            columns
        });
        self.queries.truncate(outer_queries);
        columns
    }

    fn in_new_scope<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.scopes.open();
        let outcome = work(self);
        self.scopes.close();
        outcome
    }

    fn body(&mut self, body: &mut SetExpr) -> Vec<VisibleColumn> {
        match body {
            SetExpr::Select(select) => self.select(select),
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation { left, right, set_quantifier, .. } => {
                use SetQuantifier::{AllByName, ByName, DistinctByName};
                let mut columns = self.in_new_scope(|resolver| resolver.body(left));
                let mut theirs = self.in_new_scope(|resolver| resolver.body(right));
                if matches!(set_quantifier, ByName | AllByName | DistinctByName) {
                    if names_in_any_case::respell(&columns, &mut theirs, |_| true) {
                        names_in_any_case::rename_query(right, &theirs);
                    }
                    theirs.retain(|other| columns.iter().all(|own| own.name != other.name));
                    columns.extend(theirs);
                }
                columns
            }
            SetExpr::Values(values) => {
                self.expressions(values);
                let first_row = values.rows.iter_mut().take(1).flat_map(|row| &mut row.content);
                let column = |(number, expr)| VisibleColumn {
                    name: format!("column{number}"),
                    data_type: self.scopes.type_of(expr),
                };
                (1_usize..).zip(first_row).map(column).collect()
            }
            SetExpr::Insert(write)
            | SetExpr::Update(write)
            | SetExpr::Delete(write)
            | SetExpr::Merge(write) => {
                self.statement(write);
                Vec::new()
            }
            SetExpr::Table(_) => Vec::new(),
        }
    }

    /// Leaves the tables of FROM in the scope, for ORDER BY.
    fn select(&mut self, select: &mut Select) -> Vec<VisibleColumn> {
        select.from.iter_mut().for_each(|table| _ = self.from(table));
        self.scopes.expand_generator(&mut select.projection);
        let inputs = self.scopes.innermost_columns();
        let mut columns = Vec::new();
        for item in &mut select.projection {
            self.keep_shared_name(item);
            self.expressions(item);
            match item {
                SelectItem::UnnamedExpr(expr) => {
                    let computed = VisibleColumn::new(expr.to_string(), DataType::Null);
                    columns.push(self.scopes.column_of(expr).unwrap_or(computed));
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    keep_case(alias);
                    let data_type = self.scopes.type_of(expr);
                    columns.push(VisibleColumn { name: alias.value.clone(), data_type });
                }
                SelectItem::Wildcard(options) => {
                    columns.extend(super::scope::wildcard(options, inputs.clone()));
                    self.scopes.replace_shared(options);
                }
                SelectItem::QualifiedWildcard(kind, options) => {
                    let qualifier = match kind {
                        ast::SelectItemQualifiedWildcardKind::ObjectName(name) => last_part(name),
                        ast::SelectItemQualifiedWildcardKind::Expr(_) => None,
                    };
                    let inputs = qualifier
                        .and_then(|name| self.scopes.respell_qualifier(name))
                        .unwrap_or_default();
                    columns.extend(super::scope::wildcard(options, inputs));
                }
                SelectItem::ExprWithAliases { .. } => {}
            }
        }
        self.expressions(&mut select.selection);
        self.expressions(&mut select.named_window);
        self.scopes.add_unless_shadowed(&columns);
        self.expressions(&mut select.distinct);
        self.expressions(&mut select.group_by);
        self.expressions(&mut select.having);
        self.expressions(&mut select.qualify);
        self.expressions(&mut select.distribute_by);
        columns
    }

    /// The USING column of a FULL JOIN becomes a `coalesce`, so it needs an alias to keep its name.
    fn keep_shared_name(&self, item: &mut SelectItem) {
        if let SelectItem::UnnamedExpr(Expr::Identifier(name)) = item {
            self.scopes.respell(&mut [&mut *name]);
            if matches!(self.scopes.shared_value(name), Some(Expr::Function(_))) {
                let (expr, alias) = (Expr::Identifier(name.clone()), name.clone());
                *item = SelectItem::ExprWithAlias { expr, alias };
            }
        }
    }

    /// Adds the tables to the scope, and returns the columns of the first.
    fn from(&mut self, tables: &mut TableWithJoins) -> Vec<VisibleColumn> {
        let start = self.scopes.count();
        let first = self.factor(&mut tables.relation);
        for join in &mut tables.joins {
            let left = start..self.scopes.count();
            let ours = self.scopes.columns_from(start);
            let mut columns = self.factor(&mut join.relation);
            if let Some(constraint) = constraint(&mut join.join_operator)
                && names_in_any_case::respell(&ours, &mut columns, |name| {
                    names_in_any_case::pairs(constraint, name)
                })
            {
                match names_in_any_case::rename_table(&mut join.relation, &columns) {
                    name @ Some(_) => {
                        self.scopes
                            .replace_last(VisibleRelation { name, columns: columns.clone() });
                    }
                    // The right side cannot be renamed. With USING, DataFusion at least reports the
                    // column that it lacks.
                    None => {
                        let shared = columns.iter().map(|column| &column.name);
                        let shared = shared.filter(|name| ours.iter().any(|it| it.name == **name));
                        let names = shared.map(|name| vec![exactly(name)].into());
                        *constraint = JoinConstraint::Using(names.collect());
                    }
                }
            }
            if let Some(JoinConstraint::Using(names)) = constraint(&mut join.join_operator) {
                for name in names.iter_mut().filter_map(last_part) {
                    respell_as_one_of(name, &columns);
                }
            }
            self.expressions(&mut join.join_operator);
            self.scopes.join(&mut join.join_operator, left);
        }
        first
    }

    fn factor(&mut self, factor: &mut TableFactor) -> Vec<VisibleColumn> {
        let (relation, alias) = match factor {
            TableFactor::Table { name, alias, args: None, .. } => (self.table(name), alias),
            TableFactor::Derived { subquery, alias, .. } => {
                (VisibleRelation { name: None, columns: self.subquery(subquery) }, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.from(table_with_joins);
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let columns = self.in_new_scope(|resolver| {
                    resolver.from(table_with_joins);
                    resolver.scopes.innermost_columns()
                });
                (VisibleRelation { name: None, columns }, alias)
            }
            TableFactor::Table { alias, args, .. } => {
                self.expressions(args);
                // The column of generate_series and range.
                let columns = vec![VisibleColumn::new("value", DataType::Null)];
                (VisibleRelation { name: None, columns }, alias)
            }
            TableFactor::UNNEST { alias, array_exprs, with_ordinality, .. } => {
                self.expressions(array_exprs);
                let columns = self.scopes.unnested(array_exprs, *with_ordinality, alias.as_ref());
                (VisibleRelation { name: None, columns }, alias)
            }
            other => {
                self.expressions(other);
                return Vec::new();
            }
        };
        let relation = match alias {
            Some(alias) => aliased(alias, relation.columns),
            None => relation,
        };
        self.scopes.add(relation.clone());
        relation.columns
    }

    fn table(&self, name: &mut ObjectName) -> VisibleRelation {
        let is_bare = name.0.len() == 1;
        let schema = self.bound.provider(name).map(|provider| provider.schema());
        let Some(own_name) = last_part(name) else { return VisibleRelation::default() };
        if let Some(query) =
            self.queries.iter().rev().find(|query| is_bare && query.is_named(own_name))
        {
            return query.clone();
        }
        let zone = zone::of(&self.bound.state);
        let local = |it: &FieldRef| VisibleColumn::new(it.name(), in_zone(it.data_type(), zone));
        let columns = schema.iter().flat_map(|schema| schema.fields()).map(local).collect();
        VisibleRelation { name: Some(own_name.clone()), columns }
    }

    fn expressions(&mut self, node: &mut impl VisitMut) {
        let _ = node.walk_mut(&mut ScopeVisitor { resolver: self, depth: 0 });
    }
}

/// Visits the expressions of one scope, and hands each subquery back to the resolver.
struct ScopeVisitor<'s, 'a> {
    resolver: &'s mut ColumnResolver<'a>,
    /// How many subqueries and lambdas the visit is within.
    depth: usize,
}

impl VisitorMut for ScopeVisitor<'_, '_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        if self.depth == 0 {
            self.resolver.query(query);
        }
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.depth += usize::from(matches!(expr, Expr::Lambda(_)));
        if self.depth == 0 {
            self.resolver.scopes.expression(expr);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.depth -= usize::from(matches!(expr, Expr::Lambda(_)));
        ControlFlow::Continue(())
    }
}

fn aliased(alias: &mut TableAlias, mut columns: Vec<VisibleColumn>) -> VisibleRelation {
    if !alias.columns.is_empty() {
        let mut types = columns.into_iter().map(|column| column.data_type);
        let renamed = alias.columns.iter_mut().map(|column| {
            keep_case(&mut column.name);
            VisibleColumn::new(&column.name.value, types.next().unwrap_or(DataType::Null))
        });
        columns = renamed.collect();
    }
    VisibleRelation { name: Some(alias.name.clone()), columns }
}

pub fn constraint(join: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    use JoinOperator::*;
    match join {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
        | FullOuter(on) | Semi(on) | LeftSemi(on) | RightSemi(on) | Anti(on) | LeftAnti(on)
        | RightAnti(on) => Some(on),
        _ => None,
    }
}
