#include "verbs/names.h"

#include <array>

namespace pindown {
namespace {

// In the order of their numbers, which the kernel's interface fixes.
constexpr std::array statuses{
    "SUCCESS",          "LOC_LEN_ERR",       "LOC_QP_OP_ERR",     "LOC_EEC_OP_ERR",
    "LOC_PROT_ERR",     "WR_FLUSH_ERR",      "MW_BIND_ERR",       "BAD_RESP_ERR",
    "LOC_ACCESS_ERR",   "REM_INV_REQ_ERR",   "REM_ACCESS_ERR",    "REM_OP_ERR",
    "RETRY_EXC_ERR",    "RNR_RETRY_EXC_ERR", "LOC_RDD_VIOL_ERR",  "REM_INV_RD_REQ_ERR",
    "REM_ABORT_ERR",    "INV_EECN_ERR",      "INV_EEC_STATE_ERR", "FATAL_ERR",
    "RESP_TIMEOUT_ERR", "GENERAL_ERR"};

constexpr std::array events{"CQ_ERR",
                            "QP_FATAL",
                            "QP_REQ_ERR",
                            "QP_ACCESS_ERR",
                            "COMM_EST",
                            "SQ_DRAINED",
                            "PATH_MIG",
                            "PATH_MIG_ERR",
                            "DEVICE_FATAL",
                            "PORT_ACTIVE",
                            "PORT_ERR",
                            "LID_CHANGE",
                            "PKEY_CHANGE",
                            "SM_CHANGE",
                            "SRQ_ERR",
                            "SRQ_LIMIT_REACHED",
                            "QP_LAST_WQE_REACHED",
                            "CLIENT_REREGISTER",
                            "GID_CHANGE",
                            "WQ_FATAL"};

constexpr std::array portStates{"nop", "down", "init", "armed", "active", "active-defer"};

template <typename Table>
std::string lookUp(const Table& table, uint32_t number) {
  return number < table.size() ? table[number] : std::to_string(number);
}

}  // namespace

std::string statusName(uint32_t status) {
  return "IBV_WC_" + lookUp(statuses, status);
}

std::string eventName(uint32_t event) {
  return "IBV_EVENT_" + lookUp(events, event);
}

std::string portStateName(uint32_t state) {
  return lookUp(portStates, state);
}

}  // namespace pindown
