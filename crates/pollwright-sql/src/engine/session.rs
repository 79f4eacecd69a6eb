//! DataFusion's settings, and planning and running a statement under them.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, new_null_array};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DataFusionError, Result, SchemaError, internal_datafusion_err};
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::parser;
use tokio::sync::oneshot;

use super::percentile::ExactPercentile;
use super::scratch::ScratchFiles;
use super::sum::CheckedSum;
use super::table::Inputs;
use super::{Input, InputTable, Statement, TABLE, arithmetic, distinct, guards};

/// Below this, a sort or a grouping has no room to merge what it has spilled.
const LEAST_MEMORY: usize = 24 << 20;
/// An operator holds whole batches, so smaller ones let it work in a small pool.
const BATCH_ROWS: usize = 1024;

/// Cheap to clone.
#[derive(Clone)]
pub struct Session(Arc<SessionState>);

impl Session {
    /// A session whose table has these columns, and whose operators spill past `memory` bytes.
    pub fn new(columns: SchemaRef, memory: usize) -> Result<Self> {
        let memory = memory.max(LEAST_MEMORY);
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(memory)))
            .with_disk_manager_builder(
                DiskManagerBuilder::default().with_temp_file_factory(Arc::new(ScratchFiles)),
            )
            .build_arc()?;
        let mut config = SessionConfig::new().with_target_partitions(1).with_batch_size(BATCH_ROWS);
        let options = config.options_mut();
        // JSON fields are often camelCase, which SQL's folding to lower case would never match.
        options.sql_parser.enable_ident_normalization = false;
        options.sql_parser.collect_spans = true;
        options.execution.enable_recursive_ctes = false;
        options.execution.sort_spill_reservation_bytes = memory / 16;
        // A window's plan is cut in two, and the halves may disagree on which columns can be null.
        options.execution.skip_physical_aggregate_schema_check = true;
        let state = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(runtime)
            .with_default_features()
            .with_table_functions(HashMap::new())
            .with_analyzer_rule(Arc::new(arithmetic::rule()))
            .build();
        let context = SessionContext::new_with_state(state);
        context.register_udaf(CheckedSum::default().into());
        context.register_udaf(ExactPercentile::default().into());
        context.register_table(TABLE, Arc::new(InputTable::new(columns, 0)))?;
        Ok(Self(Arc::new(context.state())))
    }

    /// The statement's plan as it is written.
    pub async fn plan(&self, statement: &Statement) -> Result<LogicalPlan, String> {
        let syntax = parser::Statement::Statement(Box::new(statement.syntax.clone()));
        let plan = self.0.statement_to_plan(syntax).await.map_err(|error| statement.explain(&error))?;
        // A query can hold a statement that writes, as in SELECT INTO.
        let reading =
            SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        reading.verify_plan(&plan).map_err(|_| statement.refuse_at(&["into"], "only SELECT is allowed"))?;
        Ok(plan)
    }

    /// The first column that the statement needs and the table lacks.
    pub async fn missing_column(&self, statement: &Statement) -> Option<String> {
        let syntax = parser::Statement::Statement(Box::new(statement.syntax.clone()));
        let error = self.0.statement_to_plan(syntax).await.err()?;
        let DataFusionError::SchemaError(error, _) = error.iter().next()?.find_root() else { return None };
        let SchemaError::FieldNotFound { field, .. } = &**error else { return None };
        // In `user.id`, the column is `user`.
        let object = field.relation.as_ref().map(|relation| relation.schema().unwrap_or(relation.table()));
        Some(object.filter(|name| *name != TABLE).unwrap_or(&field.name).into())
    }

    pub fn optimize(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        guards::enforce(self.0.optimize(&distinct::separate(plan)?)?)
    }

    /// Fails if an expression of constants does.
    pub fn evaluate(&self, constant: Expr) -> Result<()> {
        let one_row = RecordBatch::try_from_iter([("row", new_null_array(&DataType::Null, 1))])?;
        self.0.create_physical_expr(constant, &DFSchema::empty())?.evaluate(&one_row).map(drop)
    }

    /// Takes a plan that is optimized already.
    pub async fn compile(&self, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let compiled = self.0.query_planner().create_physical_plan(plan, &*self.0).await?;
        // An aggregate checks its constants only when it makes an accumulator, which would be at a window's close.
        compiled.apply(|step| {
            for function in
                step.downcast_ref::<AggregateExec>().into_iter().flat_map(AggregateExec::aggr_expr)
            {
                if let Err(error @ DataFusionError::Plan(_)) = function.create_accumulator() {
                    return Err(error);
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(compiled)
    }

    /// Each [`InputTable`] of the plan reads the input that has its number.
    pub fn execute(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        inputs: Vec<Input>,
    ) -> Result<SendableRecordBatchStream> {
        // A compiled plan holds its functions. Copying the session's would cost more than a small batch does.
        let context = TaskContext::new(
            None,
            String::new(),
            self.0.config().clone().with_extension(Arc::new(Inputs(inputs))),
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            Arc::clone(self.0.runtime_env()),
        );
        execute_stream(plan, Arc::new(context))
    }
}

/// Keeps computing and file access, and the tasks that DataFusion spawns, off the caller's runtime.
/// Dropping the future stops the work at its next await.
pub async fn on_own_thread<T: Send + 'static>(
    work: impl AsyncFnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (mut sender, receiver) = oneshot::channel();
    tokio::task::spawn_blocking(move || {
        let result = match tokio::runtime::Builder::new_current_thread().build() {
            Ok(runtime) => runtime.block_on(async {
                tokio::select! {
                    biased;
                    () = sender.closed() => None,
                    result = work() => Some(result),
                }
            }),
            Err(error) => Some(Err(error.into())),
        };
        if let Some(result) = result {
            let _ = sender.send(result);
        }
    });
    receiver.await.map_err(|_| internal_datafusion_err!("the query panicked"))?
}
