//! The text of `\?` and `\h`.

use datafusion::execution::SessionState;
use datafusion::logical_expr::Documentation;
use itertools::Itertools;

pub const COMMANDS: &str = r"A statement ends with ; and Tab completes its words. Ctrl-C cancels it.

\d                   list the tables of the current database
\d NAME              describe a table
\i FILE              run a script
\h                   list the functions
\h NAME              explain a function
\pset format FORMAT  print results as table, csv, tsv, json or nd-json
\quiet on|off        print only results
\object_store_profiling disabled|summary|trace
                     report the requests for data files
\?                   show this help
\q                   quit

SHOW CATALOGS, SHOW DATABASES and SHOW PROCEDURES list the rest.";

const NAMES_PER_LINE: usize = 4;

fn functions(state: &SessionState) -> Vec<(&String, Option<&Documentation>)> {
    let scalar = state.scalar_functions().iter().map(|(name, it)| (name, it.documentation()));
    let aggregate = state.aggregate_functions().iter().map(|(name, it)| (name, it.documentation()));
    let window = state.window_functions().iter().map(|(name, it)| (name, it.documentation()));
    let higher = state.higher_order_functions().iter().map(|(name, it)| (name, it.documentation()));
    scalar.chain(aggregate).chain(window).chain(higher).collect()
}

pub fn list_functions(state: &SessionState) -> String {
    let names = functions(state).into_iter().map(|(name, _)| format!("{name:24}"));
    let names = names.sorted().dedup().collect_vec();
    names.chunks(NAMES_PER_LINE).map(|line| line.join(" ").trim_end().to_owned()).join("\n")
}

pub fn explain_function(state: &SessionState, wanted: &str) -> Option<String> {
    let (_, documentation) =
        functions(state).into_iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
    let Some(Documentation { syntax_example, description, arguments, .. }) = documentation else {
        return Some(format!("{wanted} has no documentation."));
    };
    let arguments = arguments.iter().flatten().map(|(name, text)| format!("\n  {name}: {text}"));
    Some(format!("{syntax_example}\n\n{description}{}", arguments.format("")))
}
