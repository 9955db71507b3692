#include <string>
#include <string_view>

namespace mini {
bool RegisterOp(std::string_view name);
std::string& OpList();
}  // namespace mini
