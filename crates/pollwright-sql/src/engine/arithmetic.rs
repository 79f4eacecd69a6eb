//! Makes integer `+`, `-` and `*` fail on overflow. DataFusion's own wrap around.

use std::sync::Arc;

use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion::optimizer::analyzer::function_rewrite::ApplyFunctionRewrites;

/// The analyzer's last rule. Before types are coerced, a CASE or a UNION of integers and floats passes for an integer.
/// After it comes the optimizer, which would fold constants with the operators that wrap.
pub(super) fn rule() -> ApplyFunctionRewrites {
    ApplyFunctionRewrites::new(vec![Arc::new(CheckedArithmetic)])
}

#[derive(Debug)]
struct CheckedArithmetic;

impl FunctionRewrite for CheckedArithmetic {
    fn name(&self) -> &str {
        "checked_arithmetic"
    }

    fn rewrite(&self, expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        let (operation, operands) = match &expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::Plus => (Operation::Add, vec![left, right]),
                Operator::Minus => (Operation::Subtract, vec![left, right]),
                Operator::Multiply => (Operation::Multiply, vec![left, right]),
                _ => return Ok(Transformed::no(expr)),
            },
            Expr::Negative(operand) => (Operation::Negate, vec![operand]),
            _ => return Ok(Transformed::no(expr)),
        };
        // A date less another is an integer too.
        for operand in &operands {
            if !operand.get_type(schema)?.is_integer() {
                return Ok(Transformed::no(expr));
            }
        }
        let signature = Signature::any(operands.len(), Volatility::Immutable);
        let operands = operands.into_iter().map(|operand| Expr::clone(operand)).collect();
        Ok(Transformed::yes(ScalarUDF::from(Checked { operation, signature }).call(operands)))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Operation {
    Add,
    Subtract,
    Multiply,
    Negate,
}

/// Takes integers of one type.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    operation: Operation,
    signature: Signature,
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.operation {
            Operation::Add => "checked_add",
            Operation::Subtract => "checked_subtract",
            Operation::Multiply => "checked_multiply",
            Operation::Negate => "checked_negate",
        }
    }

    /// The operator's own name, by which the plan refers to a key of ROLLUP or CUBE.
    fn schema_name(&self, operands: &[Expr]) -> Result<String> {
        let name = |place: usize| operands[place].schema_name();
        Ok(match self.operation {
            Operation::Add => format!("{} + {}", name(0), name(1)),
            Operation::Subtract => format!("{} - {}", name(0), name(1)),
            Operation::Multiply => format!("{} * {}", name(0), name(1)),
            Operation::Negate => format!("(- {})", name(0)),
        })
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, operands: &[DataType]) -> Result<DataType> {
        Ok(operands[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let operands = ColumnarValue::values_to_arrays(&call.args)?;
        let result = match self.operation {
            Operation::Add => numeric::add(&operands[0], &operands[1]),
            Operation::Subtract => numeric::sub(&operands[0], &operands[1]),
            Operation::Multiply => numeric::mul(&operands[0], &operands[1]),
            Operation::Negate => numeric::neg(&operands[0]),
        };
        Ok(ColumnarValue::Array(result?))
    }
}
