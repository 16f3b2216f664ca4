//! `maxPodsExpression`, which is CEL.

use std::thread;

use cel::common::ast::{EntryExpr, Expr};
use cel::parser::Parser;
use cel::{Context, IdedExpr, Value};

use crate::facts::AddressLimits;
use crate::input::limits::{CEL_DEPTH, CEL_LENGTH, CEL_LENGTH_WITH_LOOPS, CEL_LOOPS};

const VARIABLES: [&str; 3] = ["default_enis", "ips_per_eni", "max_pods"];

/// The parser and the interpreter both recurse. Pages that are never touched cost nothing.
const STACK: usize = 64 << 20;

/// One address of each interface is the interface's own, and two pods use the host's network.
pub fn standard(limits: AddressLimits) -> u32 {
    limits.interfaces.saturating_mul(limits.addresses_per_interface.saturating_sub(1)).saturating_add(2)
}

/// Finds what is wrong on every instance type.
pub fn check(expression: &str) -> Result<(), String> {
    apart(|| compile(expression).map(drop))
}

pub fn evaluate(expression: &str, limits: AddressLimits) -> Result<u32, String> {
    apart(|| {
        let mut context = Context::default();
        let values = [limits.interfaces, limits.addresses_per_interface, standard(limits)];
        for (name, value) in VARIABLES.into_iter().zip(values) {
            context.add_variable_from_value(name, i64::from(value));
        }
        let count = match context.resolve(&compile(expression)?).map_err(|error| first_line(&error))? {
            Value::Int(count) => Some(count),
            Value::UInt(count) => count.try_into().ok(),
            Value::Float(count) => Some(count as i64),
            Value::String(text) => text.parse().ok(),
            _ => None,
        };
        let count = count.ok_or("the result is not a whole number")?;
        let valid = i32::try_from(count).ok().filter(|count| *count > 0);
        valid.map(i32::unsigned_abs).ok_or_else(|| format!("the result, {count}, is not from 1 to {}", i32::MAX))
    })
}

/// On a thread of its own, so that a panic in the library is only an error.
fn apart<T: Send>(work: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    thread::scope(|scope| {
        let worker = thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work);
        worker.map_err(|error| error.to_string())?.join().map_err(|_| "it cannot be evaluated".to_owned())?
    })
}

fn compile(expression: &str) -> Result<IdedExpr, String> {
    if expression.len() > CEL_LENGTH {
        return Err(format!("it is longer than the limit of {CEL_LENGTH} bytes"));
    }
    let parser = Parser::new().max_recursion_depth(CEL_DEPTH).error_recovery_limit(1);
    let tree =
        parser.parse(expression).map_err(|error| match error.to_string().to_lowercase().contains("recursion") {
            true => format!("nested deeper than the limit of {CEL_DEPTH} levels"),
            false => first_line(&error),
        })?;
    let loops = count_loops(&tree, &VARIABLES)?;
    if loops > CEL_LOOPS || (loops > 0 && expression.len() > CEL_LENGTH_WITH_LOOPS) {
        return Err(format!(
            "the limit is {CEL_LOOPS} macros such as map, and with any, {CEL_LENGTH_WITH_LOOPS} bytes"
        ));
    }
    Ok(tree)
}

/// Also refuses an unknown name, which the interpreter would notice only in a branch that it takes.
fn count_loops(tree: &IdedExpr, known: &[&str]) -> Result<usize, String> {
    const TYPES: [&str; 10] = ["bool", "bytes", "double", "dyn", "int", "list", "map", "string", "type", "uint"];
    let all = |children: Vec<&IdedExpr>, known: &[&str]| -> Result<usize, String> {
        children.into_iter().map(|child| count_loops(child, known)).sum()
    };
    match &tree.expr {
        Expr::Ident(name) if !known.contains(&name.as_str()) && !TYPES.contains(&name.as_str()) => {
            Err(format!("{name} is not one of {}", VARIABLES.join(", ")))
        }
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Ok(0),
        Expr::Call(call) => all(call.target.as_deref().into_iter().chain(&call.args).collect(), known),
        Expr::List(list) => all(list.elements.iter().collect(), known),
        Expr::Select(select) => count_loops(&select.operand, known),
        Expr::Map(map) => {
            let children = map.entries.iter().flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(field) => vec![&field.value],
            });
            all(children.collect(), known)
        }
        Expr::Struct(_) => Err("there are no message types".to_owned()),
        Expr::Comprehension(it) => {
            let own = [Some(&it.iter_var), it.iter_var2.as_ref(), Some(&it.accu_var)];
            let known: Vec<_> = known.iter().copied().chain(own.into_iter().flatten().map(String::as_str)).collect();
            Ok(1 + all(vec![&it.iter_range, &it.accu_init, &it.loop_cond, &it.loop_step, &it.result], &known)?)
        }
    }
}

fn first_line(error: &impl ToString) -> String {
    let text = error.to_string();
    text.lines().next().unwrap_or_default().trim_start_matches("ERROR: <input>:").chars().take(200).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::node::testing::seeded;

    const M5_LARGE: AddressLimits = AddressLimits { interfaces: 3, addresses_per_interface: 10 };

    #[test]
    fn results_become_counts() {
        for (expression, count) in [
            ("max_pods", 29),
            ("double(max_pods) * 0.5", 14),
            ("uint(ips_per_eni)", 10),
            ("[110, max_pods].filter(n, n < 100)[0]", 29),
            ("{3: 7}[default_enis]", 7),
        ] {
            assert_eq!(evaluate(expression, M5_LARGE), Ok(count), "{expression}");
        }
    }

    #[test]
    fn what_has_no_count_is_an_error() {
        let doubling = format!("['ab']{}.size()", ".map(x,x+x)".repeat(60));
        let (nested, unclosed) = (format!("{}1{}", "(".repeat(500), ")".repeat(500)), "[".repeat(1000));
        let (long, chain) = ("1+".repeat(9000), format!("{}0", "0+".repeat(500)));
        let short = [
            "1 / 0",
            "9223372036854775807 + 1",
            "-9223372036854775808 % -1",
            "2147483648",
            "0.0 / 0.0",
            "max_pods * 0.5",
            "true ? 1 : maxPods",
            "[1][5]",
            "null",
            "'é\\x",
            " ",
        ];
        for expression in short.into_iter().chain([&doubling, &nested, &unclosed, &long, &chain].map(String::as_str)) {
            assert!(evaluate(expression, M5_LARGE).is_err(), "{expression}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_text_gives_a_count_or_one_line(text in r#"(max_pods|\.map\(x,|[-+*/%?:!<=()\[\]{}.,'"\\ 019uxé]){0,16}"#) {
            match evaluate(&text, M5_LARGE) {
                Ok(count) => prop_assert!(count > 0),
                Err(cause) => prop_assert_eq!(cause.lines().count(), 1),
            }
        }
    }
}
