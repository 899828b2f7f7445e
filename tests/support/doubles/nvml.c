/* libnvidia-ml.so.1. management.py lists its settings. */
#include <nvml.h>
#define PREFIX "NVML"
#include "settings.h"

struct nvmlDevice_st { int gpu, instance; };
static struct nvmlDevice_st handles[16][8];
static int ready;

#define ENTER(gpu) do { int code = fault(__func__, gpu); if (code) return code; \
                        if (!ready) return NVML_ERROR_UNINITIALIZED; } while (0)
#define OF(name) number_of(name, device->gpu, -1)

nvmlReturn_t nvmlInitWithFlags(unsigned int flags) {
    int code = fault("nvmlInit", -1);
    ready = !code;
    return code;
}
nvmlReturn_t nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned int length) {
    ENTER(-1);
    snprintf(version, length, "%s", setting("DRIVER", "550.54.15"));
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) {
    ENTER(-1);
    *version = number_of("CUDA", 0, 12040);
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *count) {
    ENTER(-1);
    *count = gpus();
    return NVML_SUCCESS;
}
static nvmlReturn_t hand_out(int gpu, int instance, nvmlDevice_t *device) {
    handles[gpu][instance] = (struct nvmlDevice_st){gpu, instance};
    *device = &handles[gpu][instance];
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device) {
    ENTER(index);
    return index < gpus() ? hand_out(index, 0, device) : NVML_ERROR_INVALID_ARGUMENT;
}
nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned int length) {
    ENTER(device->gpu);
    static const char *models[] = {"NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB", "NVIDIA A100 80GB PCIe"};
    snprintf(name, length, "%s", models[number_of("MODEL", device->gpu, 0)]);
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned int length) {
    ENTER(device->gpu);
    snprintf(uuid, length, "%s-%x%x000000-0000-0000-0000-000000000000", device->instance ? "MIG" : "GPU",
             device->gpu, device->instance);
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    ENTER(device->gpu);
    *pci = (nvmlPciInfo_t){.bus = device->gpu + 1};
    snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, NVML_DEVICE_PCI_BUS_ID_FMT_ARGS(pci));
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    ENTER(device->gpu);
    *memory = (nvmlMemory_t){.total = 80ULL << 30, .free = 79ULL << 30, .used = 1ULL << 30};
    return OF("MIG") < 0 ? NVML_SUCCESS : NVML_ERROR_NO_PERMISSION;
}
/* Every other counter is high, as on a GPU with a long life behind it. */
nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t kind, nvmlEccCounterType_t since,
                                         unsigned long long *count) {
    ENTER(device->gpu);
    int asked = kind == NVML_MEMORY_ERROR_TYPE_UNCORRECTED && since == NVML_VOLATILE_ECC;
    *count = asked ? number_of("ECC", device->gpu, 0) : 77;
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned int *corrected, unsigned int *uncorrected,
                                       unsigned int *pending, unsigned int *failed) {
    ENTER(device->gpu);
    *corrected = *uncorrected = 3, *pending = OF("REMAP") == 1, *failed = OF("REMAP") == 2;
    return OF("MIG") < 0 ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}
nvmlReturn_t nvmlDeviceGetRetiredPagesPendingStatus(nvmlDevice_t device, nvmlEnableState_t *pending) {
    ENTER(device->gpu);
    *pending = OF("RETIRING") == 1 ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
    return OF("RETIRING") < 0 ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}
/* The value of a field that has an error is undefined. */
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
    ENTER(device->gpu);
    int action = number_of("RECOVERY", device->gpu, NVML_GPU_RECOVERY_ACTION_NONE);
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        int known = field->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION && action >= 0;
        field->nvmlReturn = known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
        field->value.uiVal = known ? action : 0xAA;
    }
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned int *current, unsigned int *pending) {
    ENTER(device->gpu);
    *current = OF("MIG") < 0 ? NVML_DEVICE_MIG_DISABLE : NVML_DEVICE_MIG_ENABLE, *pending = NVML_DEVICE_MIG_ENABLE;
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned int *count) {
    ENTER(device->gpu);
    *count = 7;
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned int index, nvmlDevice_t *instance) {
    ENTER(device->gpu);
    return index < OF("MIG") ? hand_out(device->gpu, index + 1, instance) : NVML_ERROR_NOT_FOUND;
}
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned int link, nvmlEnableState_t *active) {
    ENTER(device->gpu);
    if (link >= NVML_NVLINK_MAX_LINKS) return NVML_ERROR_INVALID_ARGUMENT;
    *active = link < OF("LINKS") ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
    return OF("LINKS") < 0 ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *info) {
    ENTER(device->gpu);
    *info = (nvmlGpuFabricInfo_t){.state = number_of("FABRIC", device->gpu, NVML_GPU_FABRIC_STATE_NOT_SUPPORTED),
                                  .status = number_of("FABRIC_STATUS", device->gpu, NVML_SUCCESS), .cliqueId = 9};
    memset(&info->state + 1, 0xAA, (char *)(info + 1) - (char *)(&info->state + 1)); /* padding may hold anything */
    return NVML_SUCCESS;
}
/* Later versions of the structure only add fields at its end. */
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *info) {
    ENTER(device->gpu);
    int version = info->version == nvmlGpuFabricInfo_v3 ? 3 : info->version == nvmlGpuFabricInfo_v2 ? 2 : 0;
    if (!version || version > number_of("FABRIC_VERSION", 0, 3)) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (version == 3) info->healthSummary = number_of("FABRIC_SUMMARY", device->gpu, 0);
    info->healthMask = number_of("FABRIC_MASK", device->gpu, 0);
    info->state = number_of("FABRIC", device->gpu, NVML_GPU_FABRIC_STATE_NOT_SUPPORTED);
    info->status = number_of("FABRIC_STATUS", device->gpu, NVML_SUCCESS);
    return NVML_SUCCESS;
}
