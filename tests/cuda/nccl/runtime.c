/* The CUDA runtime's few calls that the example makes. NVIDIA's own needs more of the driver than
 * the double has. The two number their errors alike. */
#include <cuda.h>
#include <cuda_runtime_api.h>

const char *cudaGetErrorString(cudaError_t error)
{
    const char *text = "an unknown error";
    cuGetErrorString((CUresult)error, &text);
    return text;
}

cudaError_t cudaSetDevice(int device)
{
    CUcontext context;
    CUdevice found;
    CUresult result = cuInit(0);
    result = result ? result : cuDeviceGet(&found, device);
    result = result ? result : cuDevicePrimaryCtxRetain(&context, found);
    return (cudaError_t)(result ? result : cuCtxPushCurrent(context));
}

cudaError_t cudaStreamCreate(cudaStream_t *pStream)
{
    return (cudaError_t)cuStreamCreate(pStream, CU_STREAM_DEFAULT);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    return (cudaError_t)cuStreamDestroy(stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    return (cudaError_t)cuStreamSynchronize(stream);
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    CUdeviceptr address = 0;
    CUresult result = cuMemAlloc(&address, size);
    *devPtr = (void *)address; // NOLINT(performance-no-int-to-ptr)
    return (cudaError_t)result;
}

cudaError_t cudaFree(void *devPtr)
{
    return (cudaError_t)cuMemFree((CUdeviceptr)devPtr);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    return (cudaError_t)(kind == cudaMemcpyHostToDevice
                             ? cuMemcpyHtoDAsync((CUdeviceptr)dst, src, count, stream)
                             : cuMemcpyDtoHAsync(dst, (CUdeviceptr)src, count, stream));
}
