//! DataFusion runs the pattern of `SIMILAR TO` as a regular expression that may match anywhere, in
//! which `%` and `_` stand for themselves. We translate it.

use datafusion::common::{DFSchema, Result, not_impl_err};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, binary_expr, lit};

use super::machinery::plans::text_of;

pub fn mend(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    let Expr::SimilarTo(test) = expr else { return Ok(()) };
    let pattern = match &*test.pattern {
        Expr::Cast(cast) => &cast.expr,
        other => other,
    };
    let Some(pattern) = text_of(pattern) else {
        return not_impl_err!("SIMILAR TO takes only a literal pattern: use ~ or LIKE for others");
    };
    let regex = lit(regex_of(pattern, test.escape_char.unwrap_or('\\')));
    let regex = regex.cast_to(&test.pattern.get_type(schema)?, schema)?;
    let op = if test.negated { Operator::RegexNotMatch } else { Operator::RegexMatch };
    *expr = binary_expr(std::mem::take(&mut *test.expr), op, regex);
    Ok(())
}

fn regex_of(pattern: &str, escape: char) -> String {
    let (mut regex, mut symbols, mut in_class) = (String::new(), pattern.chars(), false);
    while let Some(symbol) = symbols.next() {
        match symbol {
            _ if symbol == escape => match symbols.next().unwrap_or(escape) {
                class @ ('d' | 's' | 'w' | 'D' | 'S' | 'W') => regex.extend(['\\', class]),
                other => regex += &regex::escape(&other.to_string()),
            },
            '%' if !in_class => regex += ".*",
            '_' if !in_class => regex.push('.'),
            '.' | '^' | '$' if !in_class => regex.extend(['\\', symbol]),
            '\\' => regex += r"\\",
            _ => {
                in_class = symbol == '[' || in_class && symbol != ']';
                regex.push(symbol);
            }
        }
    }
    format!("(?s)^(?:{regex})$")
}
