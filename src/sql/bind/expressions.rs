//! Binds one expression in its scope: spells its columns, and fits its literals to their types.

use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::datatypes::TimeUnit::{Microsecond, Millisecond};
use datafusion::sql::sqlparser::ast::{self, AccessExpr, Expr};

use super::literals::{
    has_fraction, make_exact, match_column, match_map_key, result_parts, string,
};
use super::scope::{Scopes, VisibleColumn};

/// Functions that give a decimal when they are given one.
const KEEP_DECIMALS: [&str; 12] = [
    "abs", "avg", "coalesce", "greatest", "ifnull", "least", "max", "min", "nullif", "nvl",
    "round", "sum",
];

impl Scopes {
    /// The column that an expression is, if it is just one.
    pub fn column_of(&self, expr: &mut Expr) -> Option<VisibleColumn> {
        match expr {
            Expr::Identifier(name) => self.respell(&mut [name]),
            Expr::CompoundIdentifier(parts) => {
                self.respell(&mut parts.iter_mut().collect::<Vec<_>>())
            }
            _ => None,
        }
    }

    pub fn expression(&self, expr: &mut Expr) {
        match expr {
            Expr::CompoundFieldAccess { root, access_chain } => {
                self.field_access(root, access_chain)
            }
            Expr::BinaryOp { left, op, right } if is_comparison(op) => {
                self.compare(left, [&mut **right]);
                self.compare(right, [&mut **left]);
            }
            Expr::BinaryOp { left, op, right } if is_arithmetic(op) => {
                self.beside_decimal(left, right);
                self.beside_decimal(right, left);
            }
            Expr::Between { expr, low, high, .. } => self.compare(expr, [&mut **low, &mut **high]),
            Expr::InList { expr, list, .. } => self.compare(expr, list),
            Expr::Cast { expr, data_type: ast::DataType::Timestamp(digits @ None, _), .. } => {
                // DataFusion would choose nanoseconds, which reach only from 1677 to 2262.
                if let DataType::Date32 | DataType::Timestamp(Millisecond | Microsecond, _) =
                    self.type_of(expr)
                {
                    *digits = Some(6);
                }
            }
            Expr::Identifier(name) => {
                self.respell(&mut [&mut *name]);
                if let Some(value) = self.shared_value(name) {
                    *expr = value.clone();
                }
            }
            _ => _ = self.column_of(expr),
        }
    }

    fn field_access(&self, root: &mut Expr, chain: &mut [AccessExpr]) {
        let mut path: Vec<_> = match root {
            Expr::Identifier(name) => vec![name],
            Expr::CompoundIdentifier(parts) => parts.iter_mut().collect(),
            _ => return,
        };
        let root_length = path.len();
        path.extend(chain.iter_mut().filter_map(|access| match access {
            AccessExpr::Dot(Expr::Identifier(name)) => Some(name),
            _ => None,
        }));
        if let Some(column) = self.respell(&mut path) {
            // Each field is quoted, so that the visitor does not later take it for a column.
            path[root_length..].iter_mut().for_each(|field| field.quote_style = Some('"'));
            if let [
                ..,
                AccessExpr::Dot(_),
                AccessExpr::Subscript(ast::Subscript::Index { index }),
            ]
            | [AccessExpr::Subscript(ast::Subscript::Index { index })] = chain
            {
                match_map_key(index, &column.data_type);
            }
        }
        // After a subscript, DataFusion takes a field's name only as a string.
        for access in chain.iter_mut().skip_while(|access| matches!(access, AccessExpr::Dot(_))) {
            if let AccessExpr::Dot(Expr::Identifier(name)) = access {
                *access = AccessExpr::Dot(string(name.value.clone()));
            }
        }
    }

    fn compare<'e>(&self, subject: &mut Expr, values: impl IntoIterator<Item = &'e mut Expr>) {
        let data_type = self.type_of(subject);
        values.into_iter().for_each(|value| match_column(value, &data_type));
    }

    /// Makes the literals beside a decimal exact, since one double would make the result a double.
    fn beside_decimal(&self, operand: &mut Expr, other: &mut Expr) {
        if has_fraction(other) && self.is_decimal(operand) {
            make_exact(other);
        }
    }

    /// A column's type, or some decimal type for an expression that gives one, or else `Null`.
    pub fn type_of(&self, expr: &mut Expr) -> DataType {
        match self.column_of(expr) {
            Some(column) => column.data_type,
            None if self.is_decimal(expr) => DataType::Decimal128(38, 0),
            None => DataType::Null,
        }
    }

    fn is_decimal(&self, expr: &mut Expr) -> bool {
        match expr {
            Expr::Nested(inner) | Expr::UnaryOp { expr: inner, .. } => self.is_decimal(inner),
            Expr::BinaryOp { left, op, right } => {
                is_arithmetic(op) && (self.is_decimal(right) || self.is_decimal(left))
            }
            Expr::Cast { data_type, .. } => matches!(
                data_type,
                ast::DataType::Decimal(_) | ast::DataType::Numeric(_) | ast::DataType::Dec(_)
            ),
            Expr::Case { .. } | Expr::Function(_) => {
                result_parts(expr, &KEEP_DECIMALS).into_iter().any(|part| self.is_decimal(part))
            }
            other => self.column_of(other).is_some_and(|column| column.data_type.is_decimal()),
        }
    }
}

fn is_arithmetic(operator: &ast::BinaryOperator) -> bool {
    use ast::BinaryOperator::*;
    matches!(operator, Plus | Minus | Multiply | Divide | Modulo)
}

fn is_comparison(operator: &ast::BinaryOperator) -> bool {
    use ast::BinaryOperator::*;
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship)
}
