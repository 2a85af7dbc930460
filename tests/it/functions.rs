//! Spark's and Flink's functions beside an application's own, and in its DataFrames.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, col, create_udf, lit};
use datafusion::prelude::SessionContext;
use datafusion_paimon::PaimonSession;

use crate::support::{Lake, lines};

fn own(name: &str, arguments: usize) -> ScalarUDF {
    let body = Arc::new(|_: &[_]| Ok(ColumnarValue::Scalar(ScalarValue::from("own"))));
    create_udf(name, vec![DataType::Utf8; arguments], DataType::Utf8, Volatility::Immutable, body)
}

#[test]
fn an_applications_function_stays_its_own() {
    let context = SessionContext::new();
    for (name, arguments) in [("date_format", 2), ("if", 3), ("explode", 1), ("first", 1)] {
        context.register_udf(own(name, arguments));
    }
    let session = PaimonSession::new(context);
    session.context().register_udf(own("unix_timestamp", 1));
    let query = "SET TIME ZONE 'Asia/Tokyo'; SELECT date_format('a', 'b'), if('a', 'b', 'c'), \
        explode('a'), first('a'), unix_timestamp('a'), to_char(DATE '2024-01-31', 'dd')";
    let rows = Lake::new().block_on(session.sql(query)).unwrap();
    assert_eq!(lines(&rows), ["own own own own own 31"]);
}

#[test]
fn a_dataframe_has_the_functions_in_the_sessions_zone() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (n INT); INSERT INTO t VALUES (0); SET TIME ZONE 'Asia/Tokyo'");
    let context = lake.session().context();
    let call = |name, arguments| context.udf(name).unwrap().call(arguments);
    let hour = call("from_unixtime", vec![col("n"), lit("HH")]);
    let chosen = call("if", vec![col("n").eq(lit(0)), hour, lit("no")]);
    let collected = context.udaf("collect_list").unwrap().call(vec![chosen]);
    let rows = lake.block_on(async {
        context.table("t").await?.aggregate(vec![], vec![collected])?.collect().await
    });
    assert_eq!(lines(&rows.unwrap()), ["[09]"]);
}

/// When this fails, `sql/compat/lateral_unnest` may no longer be needed.
#[test]
fn datafusion_cannot_unnest_a_column_in_from() {
    let query = "SELECT tag FROM (SELECT ['x'] AS tags) t CROSS JOIN UNNEST(t.tags) AS u(tag)";
    let lake = Lake::new();
    assert_eq!(lake.rows(query), ["x"]);
    let stock = lake.block_on(async { SessionContext::new().sql(query).await?.collect().await });
    assert!(stock.is_err());
}
