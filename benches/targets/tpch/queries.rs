//! The 22 queries, with TPC-H's validation parameters and row limits.

use tpchgen::q_and_a::queries::query;

use crate::{Result, Scale};

/// The values of `:1`, `:2` and so on in each query.
const PARAMETERS: [&str; 22] = [
    "90",
    "15,BRASS,EUROPE",
    "BUILDING,1995-03-15",
    "1993-07-01",
    "ASIA,1994-01-01",
    "1994-01-01,0.06,24",
    "FRANCE,GERMANY",
    "BRAZIL,AMERICA,ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY,{fraction}",
    "MAIL,SHIP,1994-01-01",
    "special,requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9",
    "Brand#23,MED BOX",
    "300",
    "Brand#12,Brand#23,Brand#34,1,10,20",
    "forest,1994-01-01,CANADA",
    "SAUDI ARABIA",
    "13,31,23,29,30,18,17",
];

pub fn all(scale: Scale) -> Result<Vec<String>> {
    let fill = |(number, parameters): (i32, &str)| {
        let template = query(number).ok_or("tpchgen lacks a query")?;
        let mut sql = template.replace("day (3)", "day").replace("revenue:s", "revenue0");
        let values: Vec<_> = parameters.split(',').collect();
        // Backwards, so that `:1` does not match the start of `:10`.
        for (index, value) in values.iter().enumerate().rev() {
            sql = sql.replace(&format!(":{}", index + 1), value);
        }
        let sql = sql.replace("{fraction}", &format!("{:.10}", 0.0001 / scale.0));
        Ok(match number {
            2 | 18 | 21 => sql.replace(';', " limit 100"),
            3 => sql.replace(';', " limit 10"),
            10 => sql.replace(';', " limit 20"),
            _ => sql,
        })
    };
    (1..).zip(PARAMETERS).map(fill).collect()
}
