//! How a model's partitions are listed, and what the list and each partition read.

use super::keys;
use super::model::Builder;
use super::pieces::ModelTemplate;
use super::{source, symbolic};
use crate::compile::analysis::{Draft, Pass, Reads};
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::graph::{GLOB_TABLE, Glob, Partitioning};
use crate::sql::references::{is_remote, is_url};
use crate::sql::{PLACEHOLDER, TableId};

impl Builder<'_> {
    pub fn partitioning(
        &self,
        template: &ModelTemplate,
        draft: &mut Draft<'_>,
    ) -> Result<Option<Partitioning>, Diagnostic> {
        let Some(partitions) = &self.model.partitions else { return Ok(None) };
        if partitions.glob.is_some() == partitions.sql.is_some() {
            return Err(self.resource.error("partitions", "`partitions` needs either `glob` or `sql`"));
        }
        let glob = partitions.glob.as_ref().map(|glob| self.glob(glob, partitions.connector.as_ref())).transpose()?;
        let watermark =
            self.model.partitions_watermark.clone().or_else(|| glob.as_ref().map(|_| "updated_on".to_owned()));
        let mut logic = Digest::of_json(&(&glob, &watermark));
        let mut reads = Reads::default();
        for (piece, pass) in
            template.partitions.iter().flat_map(|piece| [(piece, Pass::Full), (piece, Pass::Incremental)])
        {
            logic = logic.and(piece.forms(&self.scope, pass, |sql| {
                let (own, found) = self.context.prelude.analyse_query(sql, self.context.translated.as_deref())?;
                reads.extend(found);
                Ok(own)
            })?);
        }
        reads.tables.remove(&TableId::from_parts(&[GLOB_TABLE]));
        draft.listing = Some(logic);
        draft.listing_reads = reads.all_tables();
        draft.listing_sources = reads.sources.values().cloned().collect();
        draft.shape = draft.shape.or(crate::graph::Shape::Partitioned);
        let own_files = ["partition_uri", "partition_path"].map(symbolic::placeholder);
        let is_own = |file: &&String| {
            glob.is_some()
                && template.partitions.is_none()
                && own_files.iter().any(|own| file.starts_with(own) && !file.contains(".."))
        };
        let others: Vec<Option<String>> = draft
            .files()
            .filter(|file| file.contains(PLACEHOLDER) && !is_own(file))
            .map(|file| symbolic::as_glob(file))
            .collect();
        let by_partition = draft.sources().into_iter().filter(|table| draft.is_read_by_partition(table));
        let wildcards = by_partition.map(|table| {
            let prefix = table.name.split(PLACEHOLDER).next().unwrap_or_default().trim_end_matches('*');
            table.dataset().table(&format!("{prefix}*"))
        });
        let listed = reads.catalogs.iter().flatten().map(|dataset| dataset.table("*"));
        let tables = wildcards.chain(listed);
        let names_unlisted_files = others.contains(&None) && glob.is_none() && reads.files.is_empty();
        Ok(Some(Partitioning {
            is_unobservable: reads.volatile.is_some()
                || reads.unversioned_source().is_some()
                || reads.all_tables().iter().any(|table| draft.is_attached(table))
                || reads.catalogs.contains(&None)
                || names_unlisted_files
                || template.state.is_some() && template.partitions.is_some(),
            reads_other_files: !others.is_empty(),
            hidden: reads.hidden_inputs(),
            tables: tables.filter(|table| !table.schema.contains(PLACEHOLDER)).collect(),
            listing_files: reads.files.iter().filter_map(|file| symbolic::as_glob(file)).collect(),
            partition_files: others.into_iter().flatten().collect(),
            glob,
            watermark,
            logic,
        }))
    }

    fn glob(&self, glob: &keys::Glob, connector: Option<&String>) -> Result<Glob, Diagnostic> {
        let driver = glob.connector.as_ref().or(connector).map(|connector| self.context.driver(connector));
        if let Some(driver) = driver.filter(|driver| *driver != "duckdb" && !source::FILE_DRIVERS.contains(driver)) {
            return Err(self
                .resource
                .error("partitions.connector", format!("the connector `{driver}` cannot list files")));
        }
        let piece = self.piece("partitions.glob", &glob.path)?;
        let pattern = piece.text.render_plain(&self.scope).map_err(|error| piece.error(error))?;
        let scheme = if is_url(&pattern) {
            None
        } else {
            [("s3", "s3"), ("gcs", "gs")].into_iter().find(|(name, _)| Some(*name) == driver)
        };
        if let Some((_, scheme)) = scheme {
            return Err(self
                .resource
                .error("partitions.glob", format!("with this connector, the glob must start with {scheme}://")));
        }
        if is_url(&pattern) && !is_remote(&pattern) {
            return Err(self.resource.error("partitions.glob", "only local files, s3:// and gs:// can be listed"));
        }
        Ok(Glob { pattern, grouping: glob.partition, rollup_files: glob.rollup_files, last: glob.last })
    }
}
