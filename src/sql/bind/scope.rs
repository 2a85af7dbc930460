//! The columns that are in reach at one place of a statement.

use std::ops::Range;

use datafusion::arrow::datatypes::DataType;
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, JoinOperator, WildcardAdditionalOptions,
};

use crate::sql::ast::last_part;
use crate::sql::compat::outer_join_using::SharedColumns;
use crate::sql::names::{pick, same_letters};

#[derive(Clone)]
pub struct VisibleColumn {
    pub name: String,
    /// `Null` if the type is not known.
    pub data_type: DataType,
}

impl VisibleColumn {
    pub fn new(name: impl Into<String>, data_type: DataType) -> Self {
        Self { name: name.into(), data_type }
    }
}

/// A table, subquery or WITH query, with the name that may qualify its columns.
#[derive(Clone, Default)]
pub struct VisibleRelation {
    pub name: Option<Ident>,
    pub columns: Vec<VisibleColumn>,
}

impl VisibleRelation {
    /// Whether DataFusion would take `other` for this relation's name.
    pub fn is_named(&self, other: &Ident) -> bool {
        let folded = |name: &Ident| IdentNormalizer::new(true).normalize(name.clone());
        self.name.as_ref().is_some_and(|name| folded(name) == folded(other))
    }
}

/// The relations of each enclosing query, outermost first.
#[derive(Default)]
pub struct Scopes(Vec<NameScope>);

/// The relations of one query, and the columns that its outer joins share by USING.
#[derive(Default)]
struct NameScope {
    relations: Vec<VisibleRelation>,
    shared: SharedColumns,
}

impl NameScope {
    fn columns(&self) -> impl Iterator<Item = &VisibleColumn> + Clone {
        self.relations.iter().flat_map(|relation| &relation.columns)
    }
}

impl Scopes {
    pub fn open(&mut self) {
        self.0.push(NameScope::default());
    }

    pub fn close(&mut self) {
        self.0.pop();
    }

    pub fn add(&mut self, relation: VisibleRelation) {
        if let Some(scope) = self.0.last_mut() {
            scope.relations.push(relation);
        }
    }

    /// Adds the outputs of a SELECT for its later clauses. An input hides an output of its name.
    pub fn add_unless_shadowed(&mut self, outputs: &[VisibleColumn]) {
        let inputs = self.innermost_columns();
        let is_new = |output: &&VisibleColumn| {
            !inputs.iter().any(|input| same_letters(&input.name, &output.name))
        };
        let columns = outputs.iter().filter(is_new).cloned().collect();
        self.add(VisibleRelation { name: None, columns });
    }

    pub fn innermost_columns(&self) -> Vec<VisibleColumn> {
        self.0.last().into_iter().flat_map(NameScope::columns).cloned().collect()
    }

    /// How many relations the innermost scope has.
    pub fn count(&self) -> usize {
        self.0.last().map_or(0, |scope| scope.relations.len())
    }

    /// The columns of the innermost relations from `start` on.
    pub fn columns_from(&self, start: usize) -> Vec<VisibleColumn> {
        let relations = self.0.last().into_iter().flat_map(|scope| &scope.relations[start..]);
        relations.flat_map(|relation| relation.columns.clone()).collect()
    }

    pub fn replace_last(&mut self, relation: VisibleRelation) {
        if let Some(last) = self.0.last_mut().and_then(|scope| scope.relations.last_mut()) {
            *last = relation;
        }
    }

    /// Notes a join of the innermost relations in `left` to all those after them.
    pub fn join(&mut self, operator: &mut JoinOperator, left: Range<usize>) {
        if let Some(NameScope { relations, shared }) = self.0.last_mut() {
            shared.join(operator, &relations[left.clone()], &relations[left.end..]);
        }
    }

    pub fn replace_shared(&self, star: &mut WildcardAdditionalOptions) {
        self.0.last().inspect(|scope| scope.shared.replace_in(star));
    }

    /// The value of a bare name, if it names a column that an outer join shares by USING.
    pub fn shared_value(&self, name: &Ident) -> Option<&Expr> {
        self.nearest(name)?.shared.value_of(&name.value)
    }

    fn nearest(&self, name: &Ident) -> Option<&NameScope> {
        let has_it = |scope: &&NameScope| {
            scope.columns().any(|column| same_letters(&column.name, &name.value))
        };
        self.0.iter().rev().find(has_it)
    }

    /// Respells `[[[catalog.]database.]table.]column[.field…]`, and returns its last part.
    pub fn respell(&self, path: &mut [&mut Ident]) -> Option<VisibleColumn> {
        let qualified = (1..path.len().min(4)).find_map(|at| {
            let relation = self.relation(path[at - 1])?;
            let column = respell_as_one_of(path[at], &relation.columns)?;
            *path[at - 1] = relation.name.clone()?;
            Some((at, column))
        });
        let (at, column) = qualified.or_else(|| {
            let name = path.first_mut()?;
            let nearest = self.nearest(name)?;
            Some((0, respell_as_one_of(name, nearest.columns())?))
        })?;
        let mut column = column.clone();
        for field in &mut path[at + 1..] {
            column = respell_as_one_of(field, &fields_within(&column.data_type))?.clone();
        }
        Some(column)
    }

    /// Respells the `table` of `table.*`, and returns its columns.
    pub fn respell_qualifier(&self, qualifier: &mut Ident) -> Option<Vec<VisibleColumn>> {
        let relation = self.relation(qualifier)?;
        *qualifier = relation.name.clone()?;
        Some(relation.columns.clone())
    }

    fn relation(&self, name: &Ident) -> Option<&VisibleRelation> {
        let nearest_first = || self.0.iter().rev().flat_map(|scope| &scope.relations);
        let is_alike = |relation: &&VisibleRelation| {
            relation.name.as_ref().is_some_and(|own| same_letters(&own.value, &name.value))
        };
        nearest_first()
            .find(|relation| relation.is_named(name))
            .or_else(|| nearest_first().find(is_alike))
    }
}

pub fn respell_as_one_of<'a>(
    name: &mut Ident,
    columns: impl IntoIterator<Item = &'a VisibleColumn, IntoIter: Clone>,
) -> Option<&'a VisibleColumn> {
    let mut columns = columns.into_iter();
    let spelling = pick(name, columns.clone().map(|column| column.name.as_str()))?;
    spelling.clone_into(&mut name.value);
    keep_case(name);
    columns.find(|column| column.name == spelling)
}

/// Quotes a name that DataFusion would otherwise fold.
pub fn keep_case(name: &mut Ident) {
    if name.quote_style.is_none() && name.value.chars().any(char::is_uppercase) {
        name.quote_style = Some('"');
    }
}

/// The fields of a ROW, also of one in an ARRAY or among a MAP's values.
fn fields_within(data_type: &DataType) -> Vec<VisibleColumn> {
    match data_type {
        DataType::Struct(fields) => {
            fields.iter().map(|it| VisibleColumn::new(it.name(), it.data_type().clone())).collect()
        }
        DataType::List(element) => fields_within(element.data_type()),
        DataType::Map(entries, _) => fields_within(entries.data_type())
            .last()
            .map(|value| fields_within(&value.data_type))
            .unwrap_or_default(),
        _ => Vec::new(),
    }
}

/// Respells the names in `* EXCEPT (…) REPLACE (…)`, and returns the columns that it gives.
pub fn wildcard(
    options: &mut WildcardAdditionalOptions,
    mut columns: Vec<VisibleColumn>,
) -> Vec<VisibleColumn> {
    for replaced in options.opt_replace.iter_mut().flat_map(|replace| &mut replace.items) {
        respell_as_one_of(&mut replaced.column_name, &columns);
    }
    let excluded = options.opt_exclude.iter_mut().flat_map(|exclude| match exclude {
        ExcludeSelectItem::Single(name) => std::slice::from_mut(name),
        ExcludeSelectItem::Multiple(names) => names,
    });
    let excepted = options.opt_except.iter_mut().flat_map(|except| {
        std::iter::once(&mut except.first_element).chain(&mut except.additional_elements)
    });
    for name in excluded.filter_map(last_part).chain(excepted) {
        respell_as_one_of(name, &columns);
        columns.retain(|column| column.name != name.value);
    }
    columns
}
