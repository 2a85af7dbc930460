//! Reads CSV and JSON files.
//!
//! [`input`] turns a file into text, which [`csv`] or [`json`] cuts into blocks of whole rows.
//! Several blocks are worked on at once, in two passes. The first finds the columns, and lets
//! [`guess`] see every value, so that no later value can contradict a type. In the second,
//! [`scan`], [`values`] builds the arrays.
//!
//! Arrow's readers would not do: they forget whether a value was quoted, let an open quote swallow
//! the rest of a file, and take a JSON number through a double.

mod csv;
mod dialect;
mod guess;
mod header;
mod input;
mod json;
mod number;
mod scan;
mod settings;
mod values;

use std::future::ready;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use object_store::ObjectStore;

pub use header::SAY_IF_HEADER;
pub(super) use scan::scan;
pub use settings::TextSettings;
pub(super) use values::{declared, for_cast};

use super::layout::{ColumnOrigin, FileLayout};
use super::listing::{File, FileListing};
use super::{FileRequest, InputColumn, InputFormat};
use crate::format::types::TypeKind;
use crate::task::blocking;
use guess::Guesses;
use input::TextInput;

const MAX_JSON_KEYS: usize = 10_000;

trait TextReader: Send {
    fn next_block(&mut self) -> Result<Option<Box<dyn Block>>>;
}

/// Some whole rows of one file. Each method also gives their number.
trait Block: Send {
    fn guess(&self) -> Result<(usize, Guesses)>;

    /// Each column comes with its name in this file.
    fn arrays(&self, columns: &[(&InputColumn, &str)]) -> Result<(usize, Vec<ArrayRef>)>;
}

pub(super) async fn open(
    state: &SessionState,
    request: &FileRequest,
    listing: &FileListing,
) -> Result<(InputFormat, FileLayout, Vec<InputColumn>)> {
    let settings = Arc::new(TextSettings::new(state, request, &listing.format)?);
    let store = state.runtime_env().object_store(&listing.store)?;
    let threads = threads_for_each(state, listing.files.len());
    let passes = listing.files.iter().map(|file| guess(&store, file, &settings, threads));
    let passes = stream::iter(passes.collect_vec()).buffered(state.config().target_partitions());
    let guesses: Vec<_> = passes.try_collect().await?;
    let names = guesses.iter().map(|guesses| guesses.0.keys().collect()).collect_vec();
    let layout = FileLayout::new(&listing.files, &names)?;
    if settings.assumes_header() {
        check_headers_overlap(&listing.files, &layout)?;
    }
    let column = |(place, name): (usize, &String)| {
        let mut all = guess::TypeGuess::default();
        for (origins, guesses) in layout.origins.iter().zip(&guesses) {
            match &origins[place] {
                ColumnOrigin::Own(name) => all.merge(&guesses.0[name]),
                ColumnOrigin::Folder(_) => all.add_text(),
                ColumnOrigin::Missing => {}
            }
        }
        let kind = if settings.guesses_types { all.kind() } else { Some(TypeKind::STRING) };
        let kind = kind.or(request.purpose.needs_a_type_for_nulls().then_some(TypeKind::STRING));
        values::guessed(name, place, kind)
    };
    let columns = layout.names.iter().enumerate().map(column).collect();
    Ok((InputFormat::Text(settings), layout, columns))
}

async fn guess(
    store: &Arc<dyn ObjectStore>,
    file: &File,
    settings: &Arc<TextSettings>,
    threads: usize,
) -> Result<Guesses> {
    let needs_rows = settings.guesses_types || settings.is_json;
    let threads = if needs_rows { threads } else { 1 };
    let mut blocks = each_block(store, file, settings, threads, |block| block.guess());
    let mut all = Guesses::default();
    while let Some(guesses) = blocks.try_next().await? {
        all.merge(&guesses);
        if settings.is_json && all.0.len() > MAX_JSON_KEYS {
            return plan_err!(
                "'{}' has more than {MAX_JSON_KEYS} keys, each of which would be a column: \
                 write it with one object for each row",
                file.name
            );
        }
        if !needs_rows {
            break;
        }
    }
    Ok(all)
}

/// Refuses files that probably have no header: their first rows share no name, or they are the
/// `part-` files of one Spark job and their first rows differ at all.
fn check_headers_overlap(files: &[File], layout: &FileLayout) -> Result<()> {
    let is_own = |origin: &ColumnOrigin| matches!(origin, ColumnOrigin::Own(_));
    let mut files = files.iter().zip(&layout.origins).filter(|(_, own)| own.iter().any(is_own));
    let Some((first, names)) = files.next() else { return Ok(()) };
    let is_part =
        |file: &File| file.meta.location.filename().is_some_and(|it| it.starts_with("part-"));
    let differs = |(file, own): &(&File, &Vec<ColumnOrigin>)| {
        let mut pairs = own.iter().zip(names).map(|(a, b)| (is_own(a), is_own(b)));
        match is_part(first) && is_part(file) {
            true => pairs.any(|(a, b)| a != b),
            false => !pairs.any(|(a, b)| a && b),
        }
    };
    match files.find(differs) {
        Some((other, _)) => plan_err!(
            "the first rows of '{}' and '{}' do not share their names: {SAY_IF_HEADER}",
            first.name,
            other.name
        ),
        None => Ok(()),
    }
}

/// Cutting a file into blocks takes one thread, which can feed only a few others.
fn threads_for_each(state: &SessionState, files_at_once: usize) -> usize {
    (state.config().target_partitions() / files_at_once.max(1)).clamp(2, 8)
}

/// The result of `work` for each block of a file, in order.
fn each_block<T: Send + 'static>(
    store: &Arc<dyn ObjectStore>,
    file: &File,
    settings: &Arc<TextSettings>,
    threads: usize,
    work: impl Fn(&dyn Block) -> Result<(usize, T)> + Clone + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let (name, row_limit) = (file.name.clone(), settings.row_limit);
    let next = |mut reader: Box<dyn TextReader>| {
        blocking(move || Ok(reader.next_block()?.map(|block| (block, reader))))
    };
    let blocks = stream::once(reader(Arc::clone(store), file.clone(), Arc::clone(settings)))
        .map_ok(move |reader| stream::try_unfold(reader, next))
        .try_flatten()
        .boxed();
    let worked = blocks.map(move |block| {
        let work = work.clone();
        blocking(move || work(&*block?))
    });
    let within_limit = move |rows: &mut usize, worked: Result<(usize, T)>| {
        let is_wanted = *rows < row_limit;
        *rows += worked.as_ref().map_or(0, |(rows, _)| *rows);
        ready(is_wanted.then(|| worked.map(|(_, result)| result)))
    };
    worked
        .buffered(threads)
        .scan(0, within_limit)
        .map_err(move |error| error.context(format!("cannot read '{name}'")))
        .boxed()
}

async fn reader(
    store: Arc<dyn ObjectStore>,
    file: File,
    settings: Arc<TextSettings>,
) -> Result<Box<dyn TextReader>> {
    let bytes = input::bytes_of(&*store, &file, settings.compression).await?;
    blocking(move || {
        let input = TextInput::new(bytes)?;
        if settings.is_json {
            json::reader(input, file.extension == "json" && !settings.says_json_form)
        } else {
            csv::reader(input, settings, file.extension == "tsv")
        }
    })
    .await
}
