//! The parts of a URL, as they are written. Those of `datafusion-spark` change case and escapes.

use std::sync::LazyLock;

use datafusion::arrow::array::{ArrayRef, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use datafusion_spark::function::url::{url_decode, url_encode};
use regex::Regex;

use super::call::Call;
use super::overload::FunctionBody::{Gives, Spark};
use super::overload::TypeFamily::Text;
use super::overload::{Overload, overload};

/// The grammar of RFC 3986, with a group for each part that can be asked for.
static URL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?sx) ^ (?: (?<PROTOCOL> [A-Za-z][A-Za-z0-9+.-]* ) : )?
        (?: // (?<AUTHORITY>
            (?: (?<USERINFO> [^/?\#]* ) @ )? (?<HOST> \[ [^\]/?\#]* \] | [^:/?\#]+ )? [^/?\#]* ) )?
        (?<FILE> (?<PATH> [^?\#]* ) (?: \? (?<QUERY> [^\#]* ) )? )
        (?: \# (?<REF> .* ) )?",
    )
    .expect("the expression is well formed")
});

pub fn overloads() -> Vec<Overload> {
    vec![
        overload("parse_url", &[Text, Text, Text], Gives(DataType::Utf8, parse_url)).optional(1),
        overload("url_encode", &[Text], Spark(url_encode())),
        overload("url_decode", &[Text], Spark(url_decode())),
    ]
}

fn parse_url(call: &Call) -> Result<ArrayRef> {
    call.each::<StringArray, _>(|row| {
        let name = row.text(1);
        if !URL.capture_names().any(|known| known == Some(name)) {
            return exec_err!(
                "parse_url takes PROTOCOL, AUTHORITY, USERINFO, HOST, FILE, PATH, QUERY or REF, \
                 not '{name}'"
            );
        }
        let part = URL.captures(row.text(0)).and_then(|url| Some(url.name(name)?.as_str()));
        if !row.has(2) {
            return Ok(part);
        }
        let mut pairs = part.filter(|_| name == "QUERY").into_iter().flat_map(|it| it.split('&'));
        Ok(pairs.find_map(|pair| pair.strip_prefix(row.text(2))?.strip_prefix('=')))
    })
}
