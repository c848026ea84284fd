#pragma once

#include <cstdint>
#include <string>

namespace pindown {

// libibverbs has only descriptions of these, and people search for the names.
std::string statusName(uint32_t status);
std::string eventName(uint32_t event);
std::string portStateName(uint32_t state);

}  // namespace pindown
