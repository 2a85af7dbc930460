//! DataFusion's LIKE takes only a backslash after ESCAPE. We translate a literal pattern.

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, lit};

use super::machinery::plans::text_of;

pub fn mend(expr: &mut Expr, _: &DFSchema) -> Result<()> {
    if let Expr::Like(test) = expr
        && let Some(escape) = test.escape_char.filter(|escape| *escape != '\\')
        && let Some(pattern) = text_of(&test.pattern)
    {
        *test.pattern = lit(with_backslashes(pattern, escape));
        test.escape_char = None;
    }
    Ok(())
}

fn with_backslashes(pattern: &str, escape: char) -> String {
    let (mut translated, mut symbols) = (String::new(), pattern.chars());
    while let Some(symbol) = symbols.next() {
        let plain = if symbol == escape { symbols.next().unwrap_or(escape) } else { symbol };
        if plain == '\\' || symbol == escape && matches!(plain, '%' | '_') {
            translated.push('\\');
        }
        translated.push(plain);
    }
    translated
}
