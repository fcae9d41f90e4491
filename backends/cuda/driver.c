#include "backends/cuda/driver.h"

#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

#define SPELLED(name) #name
#define ENTRY(name) {SPELLED(name), offsetof(ub_cuda_driver, name)},

static const struct {
    char name[48];
    size_t at;
} functions[] = {UB_CUDA_FUNCTIONS(ENTRY)};

bool ub_cuda_driver_open(ub_cuda_driver *driver, ub_error *error)
{
    /* It has threads of its own, so it must never be unloaded. */
    *driver = (ub_cuda_driver){.library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NODELETE)};
    if (!driver->library)
        return ub_failed(error,
                         "there is no NVIDIA driver (%s); install one, or use the host back end",
                         dlerror());
    const char *missing = NULL;
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        void *function = dlsym(driver->library, functions[i].name);
        missing = function ? missing : functions[i].name;
        memcpy((char *)driver + functions[i].at, &function, sizeof function);
    }
    CUresult asked = driver->cuDriverGetVersion ? driver->cuDriverGetVersion(&driver->version)
                                                : CUDA_ERROR_NOT_FOUND;
    /* Within a major version, an older driver runs a newer toolkit's machine code. */
    if (asked == CUDA_SUCCESS && driver->version / 1000 < CUDA_VERSION / 1000)
        return ub_failed(error,
                         "the NVIDIA driver is for CUDA %d.%d, but ubep was built with CUDA %d; "
                         "update the driver, or build with an older toolkit",
                         driver->version / 1000, driver->version % 1000 / 10, CUDA_VERSION / 1000);
    if (missing)
        return ub_failed(error, "the NVIDIA driver lacks %s; update it", missing);
    return UB_CUDA(driver, cuInit(0), "start the NVIDIA driver", error) &&
           ub_cuda_ok(driver, asked, "read the NVIDIA driver's version", error);
}

void ub_cuda_driver_close(ub_cuda_driver *driver)
{
    if (driver->library)
        dlclose(driver->library);
    driver->library = NULL;
}

bool ub_cuda_ok(const ub_cuda_driver *driver, CUresult result, const char *what, ub_error *error)
{
    if (result == CUDA_SUCCESS)
        return true;
    const char *name = NULL, *text = NULL;
    driver->cuGetErrorName(result, &name);
    driver->cuGetErrorString(result, &text);
    return ub_failed(error, "cannot %s: %s (%s)", what, text ? text : "an unknown error",
                     name ? name : "no name");
}
