//! SQL with no window: each record becomes no row, one, or several, and its outcome is theirs.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use pollwright::cli::SqlOutput;
use pollwright::sink::Schema;
use pollwright::{BatchHandler, Binary, Failure, Outcomes, Record, async_trait};

use super::records::{InputRecord, PLACE, RecordPlans, input_columns, places};
use super::{failures, rules};
use crate::engine::{InputTable, JsonRows, NonFinite, Session, Statement, on_own_thread, row_schema};

pub struct BatchQuery {
    pub columns: SchemaRef,
    plans: RecordPlans,
    rows: JsonRows,
    /// Whether a record may have several rows.
    unnests: bool,
}

impl BatchQuery {
    pub async fn new(
        session: Session,
        statement: &Statement,
        plan: LogicalPlan,
        schema: &Schema,
    ) -> Result<Self, String> {
        rules::check_batch(statement, &plan)?;
        let columns = row_schema(statement, &plan)?;
        let rows = rules::json_rows(statement, &columns, NonFinite::Fails)?;
        let is_list_unnest = |node: &LogicalPlan| {
            Ok(matches!(node, LogicalPlan::Unnest(unnest) if !unnest.list_type_columns.is_empty()))
        };
        let unnests = plan.exists(is_list_unnest).is_ok_and(|unnests| unnests);
        let compiled = async { session.compile(&session.optimize(with_places(plan, schema)?)?).await }.await;
        let plans = vec![compiled.map_err(|error| statement.explain(&error))?];
        Ok(Self { columns, plans: RecordPlans::new(session, schema.clone(), plans), rows, unnests })
    }
}

/// Carries each record's place through the plan, as the last column of its rows.
fn with_places(plan: LogicalPlan, schema: &Schema) -> Result<LogicalPlan> {
    let add_place = |node| match node {
        LogicalPlan::TableScan(scan) => InputTable::new(input_columns(schema), 0).into_plan(scan.table_name),
        LogicalPlan::Projection(Projection { mut expr, input, .. }) => {
            expr.push(Expr::Column(Column::from(
                input.schema().qualified_field_with_unqualified_name(PLACE)?,
            )));
            Projection::try_new(expr, input).map(LogicalPlan::Projection)
        }
        other => other.recompute_schema(),
    };
    Ok(plan.transform_up(|node| add_place(node).map(Transformed::yes))?.data)
}

pub(super) struct RowHandler {
    query: Arc<BatchQuery>,
    output: SqlOutput,
}

impl RowHandler {
    pub fn new(query: BatchQuery, output: SqlOutput) -> Self {
        Self { query: Arc::new(query), output }
    }

    /// A row keeps its record's key, time and attributes. It keeps its id too, with a number if there can be several.
    fn to_records(&self, records: &[Record<Binary>], rows: Vec<(usize, Vec<u8>)>) -> Vec<Record<Binary>> {
        let mut counts = vec![0; records.len()];
        let to_record = |(place, json): (usize, Vec<u8>)| {
            let row = records[place].clone().map(|_| Binary(json.into()));
            if !self.query.unnests {
                return row;
            }
            counts[place] += 1;
            row.with_id(&format!("{}#{}", records[place].id(), counts[place]))
        };
        rows.into_iter().map(to_record).collect()
    }
}

#[async_trait]
impl BatchHandler<Binary> for RowHandler {
    async fn handle_batch(&self, records: Vec<Record<Binary>>) -> Result<Outcomes, Failure> {
        let to_input = |record: &Record<Binary>| InputRecord {
            body: record.body.0.clone(),
            key: record.ordering_key().filter(|_| !self.output.passes_rejects).map(String::from),
        };
        let inputs = records.iter().map(to_input).collect();
        let query = Arc::clone(&self.query);
        let run = on_own_thread(async move || {
            let to_json = |_, batch| Ok(places(&batch).zip(query.rows.objects(&batch)?).collect::<Vec<_>>());
            query.plans.run(inputs, to_json).await
        });
        let (rows, verdicts) = run.await.map_err(|error| failures::of_call(&error))?;

        let rows: Vec<_> = rows.into_iter().flatten().collect();
        let row_places: Vec<_> = rows.iter().map(|(place, _)| *place).collect();
        let row_results = self.output.send(self.to_records(&records, rows)).await?;
        let verdict = |place| Some(verdicts.of(place)?.map_err(|failure| self.output.rejection(failure)));
        let mut results: Vec<_> = (0..records.len()).map(verdict).collect();
        for (place, row_result) in row_places.into_iter().zip(row_results) {
            // The first row that was not stored decides.
            if matches!(results[place], Some(Ok(()))) {
                results[place] = row_result;
            }
        }
        let mut outcomes = Outcomes::new();
        for (record, result) in records.iter().zip(results) {
            if let Some(result) = result {
                outcomes.set(record, result);
            }
        }
        Ok(outcomes)
    }

    fn default_concurrency(&self) -> Option<usize> {
        self.output.sink.default_concurrency()
    }
}
