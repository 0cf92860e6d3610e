//! The lines of a result, which says what it leaves out.

use crate::walk::PassedOver;

pub(crate) struct Listing {
    lines: Vec<String>,
    limit: usize,
    total: usize,
}

impl Listing {
    pub(crate) fn new(limit: usize) -> Self {
        Self { lines: Vec::new(), limit, total: 0 }
    }

    pub(crate) fn add(&mut self, line: impl FnOnce() -> String) {
        self.total += 1;
        if self.total <= self.limit {
            self.lines.push(line());
        }
    }

    pub(crate) fn finish(self, PassedOver { ignored, unreadable }: PassedOver) -> String {
        let Self { mut lines, limit, total } = self;
        let remarks = [
            (total == 0, "(no matches)".to_owned()),
            (total > limit, format!("[Showing {limit} of {total} matches. Narrow the search.]")),
            (
                ignored > 0,
                format!(
                    "[Ignore files hid {ignored} files or folders. Set include_ignored to search them.]"
                ),
            ),
            (unreadable > 0, format!("[{unreadable} files or folders could not be read.]")),
        ];
        lines.extend(remarks.into_iter().filter_map(|(applies, remark)| applies.then_some(remark)));
        lines.join("\n")
    }
}
