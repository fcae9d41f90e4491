/* The machine that UBEP_DOUBLE describes, and the questions about it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda/driver/state.h"

machine_settings machine;

static void read_setting(char *text)
{
    const struct {
        const char *name;
        int *value;
        const char *words[5];
    } all[] = {
        {"gpus", &machine.gpus, {0}},
        {"first", &machine.first, {0}},
        {"sms", &machine.sms, {0}},
        {"cc", &machine.cc, {0}},
        {"memory", &machine.memory, {0}},
        {"path", &machine.path, {"nvlink", "pcie", "none"}},
        {"islands", &machine.islands, {0}},
        {"vmm", &machine.vmm, {0}},
        {"fd", &machine.fd, {0}},
        {"fabric", &machine.fabric, {"none", "claimed", "exports", "works"}},
        {"version", &machine.version, {0}},
        {"cooperative", &machine.cooperative, {0}},
        {"pageable", &machine.pageable, {0}},
        {"guard", &machine.guard, {0}},
        {"idle", &machine.idle, {0}},
        {"leaks", &machine.leaks, {0}},
        {"fail", &machine.fail, {0}},
    };
    const char *name = strsep(&text, "=");
    for (size_t i = 0; text && i < sizeof all / sizeof *all; i++) {
        if (strcmp(name, all[i].name) != 0)
            continue;
        char *end;
        *all[i].value = (int)strtol(text, &end, 10);
        if (!all[i].words[0] && end != text && !*end && *all[i].value >= 0)
            return;
        for (*all[i].value = 0; all[i].words[*all[i].value]; ++*all[i].value)
            if (strcmp(text, all[i].words[*all[i].value]) == 0)
                return;
    }
    broken("UBEP_DOUBLE has a bad setting, '%s'", name);
}

void read_machine(void)
{
    machine = (machine_settings){.gpus = 2,
                                 .sms = 8,
                                 .cc = 90,
                                 .memory = 80 << 10,
                                 .vmm = 1,
                                 .fd = 1,
                                 .version = CUDA_VERSION,
                                 .cooperative = 1,
                                 .guard = 1};
    const char *given = getenv("UBEP_DOUBLE");
    char text[512], *rest = text;
    snprintf(text, sizeof text, "%s", given ? given : "");
    for (char *setting; (setting = strsep(&rest, ", "));)
        if (*setting)
            read_setting(setting);
    REQUIRE(machine.gpus <= MOST_GPUS, "UBEP_DOUBLE has too many GPUs");
}

int path_to(CUdevice device, int owner)
{
    int own = machine.first + device, island = machine.islands ? machine.islands : 1;
    return own / island == owner / island ? PATH_NVLINK : machine.path;
}

int most_shared_bytes(void)
{
    return (machine.cc >= 90 ? 227 : machine.cc == 80 ? 163 : machine.cc > 80 ? 99 : 64) << 10;
}

void check_device(CUdevice device)
{
    REQUIRE(device >= 0 && device < machine.gpus, "there is no device %d", device);
}

CUresult cuDriverGetVersion(int *version)
{
    ENTER(ANY_TIME);
    *version = machine.version;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    ENTER(0);
    *count = machine.gpus;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    ENTER(0);
    if (ordinal < 0 || ordinal >= machine.gpus)
        return CUDA_ERROR_INVALID_DEVICE;
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int bytes, CUdevice device)
{
    ENTER(0);
    check_device(device);
    snprintf(name, (size_t)bytes, "test double %d (not a GPU)", machine.first + device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
    ENTER(0);
    check_device(device);
    *uuid = (CUuuid){"test double"};
    memcpy(uuid->bytes + 12, &(int){machine.first + device}, sizeof(int));
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    ENTER(0);
    check_device(device);
    const struct {
        CUdevice_attribute attribute;
        int value;
    } all[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, machine.cc / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, machine.cc % 10},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, machine.sms},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, most_shared_bytes()},
        {CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, machine.cooperative},
        {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
        {CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, machine.pageable},
        {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, machine.vmm},
        {CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, machine.fd},
        {CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED, machine.fabric != FABRIC_NONE},
        {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 64 << 10},
    };
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        if (all[i].attribute == attribute) {
            *value = all[i].value;
            return CUDA_SUCCESS;
        }
    broken("the double does not know attribute %d", attribute);
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    ENTER(0);
    check_device(device);
    check_device(peer);
    *can = device != peer && path_to(device, machine.first + peer) != PATH_NONE;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetP2PAttribute(int *value, CUdevice_P2PAttribute attribute, CUdevice device,
                                 CUdevice peer)
{
    ENTER(0);
    check_device(device);
    check_device(peer);
    REQUIRE(device != peer, "a device is not its own peer");
    REQUIRE(attribute == CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED,
            "the double does not know attribute %d", attribute);
    *value = path_to(device, machine.first + peer) == PATH_NVLINK;
    return CUDA_SUCCESS;
}
