//! The lines of a result, which says what it leaves out.

use forgeguard_plugin::Output;

use crate::walk::PassedOver;

const MAX_LINES_FOR_PROGRAM: usize = 20_000;

pub(crate) struct Listing {
    lines: Vec<String>,
    limit: usize,
    total: usize,
    pub(crate) for_program: bool,
}

impl Listing {
    pub(crate) fn new(limit: usize, for_program: bool) -> Self {
        let limit = if for_program { MAX_LINES_FOR_PROGRAM } else { limit };
        Self { lines: Vec::new(), limit, total: 0, for_program }
    }

    pub(crate) fn add(&mut self, line: impl FnOnce() -> String) {
        self.total += 1;
        if self.total <= self.limit {
            self.lines.push(line());
        }
    }

    pub(crate) fn finish(self, PassedOver { ignored, unreadable }: PassedOver) -> Output {
        let Self { mut lines, limit, total, for_program } = self;
        match for_program {
            true if total > limit => {
                return Output::error(format!("There are over {limit} matches."));
            }
            true => return Output::json(&lines.into()),
            false => {}
        }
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
        Output::text(lines.join("\n"))
    }
}
