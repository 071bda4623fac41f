// Commands replace and remove only what shardsim wrote. A folder of results has a manifest of those
// files, each with a hash of its content, so that one which a user has changed counts as theirs.
#pragma once

#include <filesystem>
#include <functional>
#include <span>

namespace shardsim::cli {

using Paths = std::span<const std::filesystem::path>;

// Throws InputError if one of the files, which lie in or below `folder`, is somebody else's.
void require_replaceable(const std::filesystem::path& folder, Paths files);

// The same, and marks them as being written by this process, which may then do so at any time.
void claim_files(const std::filesystem::path& folder, Paths files);

// Records the content of what this process, or one that has ended, was writing.
void settle_claims(const std::filesystem::path& folder);

// Of our own files, removes those that `is_chosen`.
void remove_own_files(const std::filesystem::path& folder,
                      const std::function<bool(const std::filesystem::path&)>& is_chosen);

}  // namespace shardsim::cli
