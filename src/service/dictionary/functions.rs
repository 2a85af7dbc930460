//! PostgreSQL's functions that tell of the session or of a table.

use std::sync::Arc;

use datafusion::arrow::array::StringArray;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, ScalarUDF, Signature, SimpleScalarUDF, TypeSignature, Volatility,
};
use itertools::Itertools;

use super::DictionaryContext;
use super::listing::ListedRelation;
use crate::service::USER;
use crate::sql::parse_name;

/// The tables of `pg_catalog` that clients name by a cast, with their numbers in PostgreSQL.
const SYSTEM_TABLES: [(&str, i32); 7] = [
    ("pg_type", 1247),
    ("pg_attribute", 1249),
    ("pg_proc", 1255),
    ("pg_class", 1259),
    ("pg_database", 1262),
    ("pg_constraint", 2606),
    ("pg_namespace", 2615),
];
/// The functions that make a query the dictionary's even if it names no table.
pub const OF_SESSION: [&str; 10] = [
    "version",
    "current_schema",
    "current_schemas",
    "current_database",
    "current_catalog",
    "current_user",
    "session_user",
    "current_role",
    "current_setting",
    "to_regclass",
];

/// The body of a function, which takes its arguments and gives its result as text.
type TextFunctionBody = fn(&DictionaryContext, &[Option<String>]) -> Option<String>;

pub fn all(context: &Arc<DictionaryContext>) -> Vec<ScalarUDF> {
    let texts: [(&[&str], TextFunctionBody); 12] = [
        (&["version"], |_, _| {
            Some(format!("PostgreSQL 16.0 (datafusion-paimon {})", env!("CARGO_PKG_VERSION")))
        }),
        (&["current_schema"], |it, _| Some(it.database.clone())),
        (&["current_database", "current_catalog"], |it, _| Some(it.catalog.clone())),
        (&["current_user", "session_user", "current_role", "pg_get_userbyid"], |_, _| {
            Some(USER.to_owned())
        }),
        (&["current_setting"], |it, given| {
            let name = given.first()?.as_ref()?;
            it.settings
                .iter()
                .find(|(known, _)| known.eq_ignore_ascii_case(name))
                .map(|(_, value)| value.clone())
        }),
        (&["obj_description"], |it, given| relation(it, given, 0)?.comment.clone()),
        (&["col_description"], |it, given| {
            relation(it, given, 0)?
                .fields
                .get(number(given, 1)?.checked_sub(1)?)?
                .description
                .clone()
        }),
        (&["pg_get_viewdef"], |it, given| relation(it, given, 0)?.query.clone()),
        (&["pg_get_constraintdef"], |it, given| {
            Some(format!("PRIMARY KEY ({})", key(relation(it, given, 1)?)))
        }),
        (&["pg_get_indexdef"], |it, given| {
            let table = relation(it, given, 1)?;
            match number(given, 1).unwrap_or(0).checked_sub(1) {
                Some(place) => table.key.get(place).map(|name| identifier(name)),
                None => {
                    let [index, schema, name] = [
                        &format!("{}_pkey", table.name.table),
                        &table.name.database,
                        &table.name.table,
                    ]
                    .map(|it| identifier(it));
                    Some(format!(
                        "CREATE UNIQUE INDEX {index} ON {schema}.{name} USING btree ({})",
                        key(table)
                    ))
                }
            }
        }),
        (
            &[
                "pg_get_serial_sequence",
                "shobj_description",
                "pg_tablespace_location",
                "pg_get_triggerdef",
                "pg_get_function_result",
                "pg_get_function_arguments",
            ],
            |_, _| None,
        ),
        (&["pg_size_pretty"], |_, given| Some(format!("{} bytes", given.first()?.as_ref()?))),
    ];
    let truths: [(&[&str], TextFunctionBody); 2] = [
        (&["pg_table_is_visible"], |it, given| {
            let table = relation(it, given, 0).or(relation(it, given, 1))?;
            Some((table.name.database == it.database).to_string())
        }),
        (
            &[
                "pg_type_is_visible",
                "pg_function_is_visible",
                "pg_collation_is_visible",
                "pg_has_role",
            ],
            |_, _| Some(true.to_string()),
        ),
    ];
    let numbers: [(&[&str], TextFunctionBody); 3] = [
        (&["to_regclass"], |it, given| {
            find(it, given.first()?.as_ref()?).map(|oid| oid.to_string())
        }),
        (&["pg_my_temp_schema"], |_, _| Some(0.to_string())),
        (
            &["pg_table_size", "pg_relation_size", "pg_total_relation_size", "pg_database_size"],
            |_, _| None,
        ),
    ];
    let kinds =
        [(DataType::Utf8, &texts[..]), (DataType::Boolean, &truths), (DataType::Int32, &numbers)];
    let signature = Signature::one_of(
        vec![TypeSignature::Nullary, TypeSignature::VariadicAny],
        Volatility::Stable,
    );
    let mut functions = Vec::new();
    for (returns, all) in kinds {
        for (name, body) in
            all.iter().flat_map(|(names, body)| names.iter().map(|name| (*name, *body)))
        {
            let (context, target) = (Arc::clone(context), returns.clone());
            let call =
                move |arguments: &[ColumnarValue]| invoke(body, &context, arguments, &target);
            let (signature, returns) = (signature.clone(), returns.clone());
            functions.push(
                SimpleScalarUDF::new_with_signature(name, signature, returns, Arc::new(call))
                    .into(),
            );
        }
    }
    functions
}

fn number(given: &[Option<String>], place: usize) -> Option<usize> {
    given.get(place)?.as_ref()?.parse().ok()
}

/// The table whose OID is the first argument less `step`. A `step` of 1 finds a table by the OID of
/// its primary key.
fn relation<'a>(
    context: &'a DictionaryContext,
    given: &[Option<String>],
    step: usize,
) -> Option<&'a ListedRelation> {
    let oid = number(given, 0)?;
    context.listing.relations.iter().find(|relation| relation.oid as usize + step == oid)
}

fn find(context: &DictionaryContext, name: &str) -> Option<i32> {
    if let Ok(oid) = name.parse() {
        return Some(oid);
    }
    let name = parse_name(name).ok()?;
    let (table, rest) = name.split_last()?;
    let database = rest.last().map_or(&context.database, |database| &database.value);
    let own = context
        .listing
        .relations
        .iter()
        .find(|it| it.name.database == *database && it.name.table == table.value);
    own.map(|it| it.oid)
        .or(SYSTEM_TABLES.iter().find(|(name, _)| *name == table.value).map(|(_, oid)| *oid))
}

fn key(table: &ListedRelation) -> String {
    table.key.iter().map(|name| identifier(name)).join(", ")
}

fn identifier(name: &str) -> String {
    let is_plain =
        name.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'_')) && name != "default";
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// Runs `body` for each row, or just once if no argument is a column.
fn invoke(
    body: TextFunctionBody,
    context: &DictionaryContext,
    arguments: &[ColumnarValue],
    returns: &DataType,
) -> Result<ColumnarValue> {
    let arrays = ColumnarValue::values_to_arrays(arguments)?;
    let value = |row| {
        let given = arrays.iter().map(|values| ScalarValue::try_from_array(values, row));
        let given: Vec<_> =
            given.map_ok(|it| (!it.is_null()).then(|| it.to_string())).try_collect()?;
        Result::<_>::Ok(body(context, &given))
    };
    let rows = arrays.first().map_or(1, |values| values.len());
    let texts: StringArray = (0..rows).map(value).try_collect()?;
    let values = cast(&texts, returns)?;
    Ok(match arguments.iter().any(|it| matches!(it, ColumnarValue::Array(_))) {
        true => ColumnarValue::Array(values),
        false => ColumnarValue::Scalar(ScalarValue::try_from_array(&values, 0)?),
    })
}
