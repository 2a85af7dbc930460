//! Matches the columns of several files, and of their `key=value` folders, by name.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use indexmap::IndexSet;
use itertools::Itertools;

use super::listing::File;
use crate::sql::names::same_letters;

/// The columns of a set of files, and where each file gets each column from.
#[derive(Debug)]
pub struct FileLayout {
    /// The columns of all files, as they first appear, and then those of folders.
    pub names: IndexSet<String>,
    /// For each file, where it has each of `names`.
    pub origins: Vec<Vec<ColumnOrigin>>,
    /// The place of the first name that only folders have.
    first_folder: usize,
}

/// Where one file gets the values of a column from.
#[derive(Clone, Debug, PartialEq)]
pub enum ColumnOrigin {
    /// A column of the file, which may spell it in another case.
    Own(String),
    Folder(Option<String>),
    Missing,
}

impl FileLayout {
    pub fn new(files: &[File], columns: &[Vec<&String>]) -> Result<Self> {
        let mut names = IndexSet::new();
        let mut origins = vec![Vec::new(); files.len()];
        for ((file, own), origins) in files.iter().zip(columns).zip(&mut origins) {
            if let Some(name) = own.iter().duplicates().next() {
                return plan_err!("'{}' has two columns named {name}: rename one", file.name);
            }
            for name in own {
                let is_free = |place: usize, other: &String| {
                    !own.contains(&other)
                        && !matches!(origins.get(place), Some(ColumnOrigin::Own(_)))
                };
                let place = place_of(name, &mut names, is_free);
                origins.resize(names.len(), ColumnOrigin::Missing);
                origins[place] = ColumnOrigin::Own(name.to_string());
            }
        }
        let first_folder = names.len();
        for (file, origins) in files.iter().zip(&mut origins) {
            for (key, value) in &file.partition {
                let place = place_of(key, &mut names, |_, _| true);
                origins.resize(names.len(), ColumnOrigin::Missing);
                // Some writers keep the column in the file too, where it has a type.
                if !matches!(origins[place], ColumnOrigin::Own(_)) {
                    origins[place] = ColumnOrigin::Folder(value.clone());
                }
            }
        }
        origins.iter_mut().for_each(|origins| origins.resize(names.len(), ColumnOrigin::Missing));
        Ok(Self { names, origins, first_folder })
    }

    pub fn folder_names(&self) -> impl Iterator<Item = &String> {
        self.names.iter().skip(self.first_folder)
    }

    pub fn is_about_folders(&self, filter: &Expr) -> bool {
        let columns = filter.column_refs();
        let place = |name: &String| self.names.get_index_of(name);
        !columns.is_empty()
            && !filter.is_volatile()
            && columns.iter().all(|column| place(&column.name) >= Some(self.first_folder))
    }

    /// The indices of the files that no filter on folders rules out.
    pub fn files_that_may_pass(
        &self,
        state: &SessionState,
        filters: &[Expr],
    ) -> Result<Vec<usize>> {
        let mut chosen = (0..self.origins.len()).collect_vec();
        let values = |place: usize| {
            let values = self.origins.iter().map(|origins| match &origins[place] {
                ColumnOrigin::Folder(value) => value.as_deref(),
                _ => None,
            });
            (&self.names[place], Arc::new(values.collect::<StringArray>()) as ArrayRef, true)
        };
        for filter in filters.iter().filter(|filter| self.is_about_folders(filter)) {
            let folders = (self.first_folder..self.names.len()).map(values);
            let folders = RecordBatch::try_from_iter_with_nullable(folders)?;
            let filter =
                state.create_physical_expr(filter.clone(), &DFSchema::try_from(folders.schema())?);
            // A filter that fails here is left to run on the rows, where another filter may first
            // remove those that it fails on.
            let Ok(passes) = filter.and_then(|filter| filter.evaluate(&folders)) else { continue };
            let passes = passes.into_array(folders.num_rows())?;
            let Some(passes) = passes.as_boolean_opt() else { continue };
            chosen.retain(|&file| passes.is_valid(file) && passes.value(file));
        }
        Ok(chosen)
    }
}

/// The index of the name, or else of one that differs only in case and passes `is_free`. If there
/// is neither, the name is added.
fn place_of(
    name: &str,
    names: &mut IndexSet<String>,
    is_free: impl Fn(usize, &String) -> bool,
) -> usize {
    let is_alike =
        |(place, other): (usize, &String)| same_letters(name, other) && is_free(place, other);
    let known = names.get_index_of(name).or_else(|| names.iter().enumerate().position(is_alike));
    known.unwrap_or_else(|| names.insert_full(name.to_owned()).0)
}
