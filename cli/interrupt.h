#pragma once

namespace shardsim::cli {

// Makes Ctrl-C end the process at once, with exit code 130. Nothing needs unwinding: ranks are
// threads, and files get their names only when they are whole.
void exit_on_interrupt();

}  // namespace shardsim::cli
