//! `sum`, in place of DataFusion's, which wraps around. Values are added in twice their width, and only the total must fit.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature,
};

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct CheckedSum(Sum);

impl AggregateUDFImpl for CheckedSum {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        self.0.reverse_expr()
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.0.order_sensitivity()
    }

    fn state_fields(&self, mut arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        widen_field(&mut arguments.return_field);
        self.0.state_fields(arguments)
    }

    fn accumulator(&self, mut arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let types = widen_field(&mut arguments.return_field);
        let sum = self.0.accumulator(arguments)?;
        Ok(if let Some(types) = types { Box::new(Widened { sum, types }) } else { sum })
    }

    fn create_sliding_accumulator(&self, mut arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if arguments.is_distinct {
            return plan_err!("sum(DISTINCT) needs a frame that starts at UNBOUNDED PRECEDING");
        }
        let types = widen_field(&mut arguments.return_field);
        let sum = self.0.create_sliding_accumulator(arguments)?;
        Ok(if let Some(types) = types { Box::new(Widened { sum, types }) } else { sum })
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(arguments)
    }

    fn create_groups_accumulator(
        &self,
        mut arguments: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let types = widen_field(&mut arguments.return_field);
        let sum = self.0.create_groups_accumulator(arguments)?;
        Ok(if let Some(types) = types { Box::new(Widened { sum, types }) } else { sum })
    }
}

#[derive(Debug)]
struct SumTypes {
    total: DataType,
    wide: DataType,
}

/// `None` if the field's type cannot wrap around.
fn widen_field(field: &mut FieldRef) -> Option<SumTypes> {
    let total = field.data_type().clone();
    let wide = match total {
        DataType::Int64 | DataType::UInt64 => DataType::Decimal128(38, 0),
        // A sum has ten digits more than its values, up to this limit.
        DataType::Decimal128(38, scale) => DataType::Decimal256(76, scale),
        _ => return None,
    };
    Arc::make_mut(field).set_data_type(wide.clone());
    Some(SumTypes { total, wide })
}

/// A sum whose state is wider than what it takes and gives.
#[derive(Debug)]
struct Widened<S> {
    sum: S,
    types: SumTypes,
}

impl SumTypes {
    fn widen(&self, columns: &[ArrayRef]) -> Result<[ArrayRef; 1]> {
        Ok([cast(&columns[0], &self.wide)?])
    }

    fn narrow(&self, totals: &ArrayRef) -> Result<ArrayRef> {
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        let problem = if self.total.is_integer() {
            "a sum does not fit in 64 bits, so cast its values to DECIMAL(38,0)"
        } else {
            "a sum does not fit in 38 digits, so cast its values to DOUBLE"
        };
        cast_with_options(totals, &self.total, &strictly)
            .map_err(|_| ArrowError::ArithmeticOverflow(problem.into()).into())
    }
}

impl Accumulator for Widened<Box<dyn Accumulator>> {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.sum.update_batch(&self.types.widen(columns)?)
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.sum.retract_batch(&self.types.widen(columns)?)
    }

    fn supports_retract_batch(&self) -> bool {
        self.sum.supports_retract_batch()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.sum.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.sum.merge_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = self.sum.evaluate()?.to_array()?;
        ScalarValue::try_from_array(&self.types.narrow(&total)?, 0)
    }

    fn size(&self) -> usize {
        self.sum.size()
    }
}

impl GroupsAccumulator for Widened<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.sum.update_batch(&self.types.widen(columns)?, groups, filter, group_count)
    }

    fn convert_to_state(&self, columns: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.sum.convert_to_state(&self.types.widen(columns)?, filter)
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        self.sum.state(groups)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.sum.merge_batch(states, groups, group_count)
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        let totals = self.sum.evaluate(groups)?;
        self.types.narrow(&totals)
    }

    fn size(&self) -> usize {
        self.sum.size()
    }
}
