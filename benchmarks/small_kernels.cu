// The peers of `small_kernels.py`: a loop of launches in CUDA C++, and the same as a CUDA graph.
#include <cuda_runtime.h>

#define KERNEL(name, value)                                                 \
    __global__ void name(float *c, const float *a, const float *b, int n) { \
        int i = blockIdx.x * blockDim.x + threadIdx.x;                      \
        if (i < n) c[i] = value;                                            \
    }

KERNEL(grow, powf(expf(b[i] * sinf(a[i])), 1 / b[i]))
KERNEL(regrow, powf(expf(b[i] * sinf(c[i])), 1 / b[i]))
KERNEL(raise_to, powf(c[i], b[i]))
KERNEL(shrink, logf(c[i]) / b[i])
KERNEL(unbend, asinf(c[i]))

static float *a, *b, *c;
static int count, is_chain;
static cudaStream_t stream;
static cudaGraphExec_t graph;

static void step() {
    int groups = (count + 63) / 64;
    for (int half = 0; half < 2; half++) {
        if (half && is_chain) regrow<<<groups, 64, 0, stream>>>(c, a, b, count);
        else grow<<<groups, 64, 0, stream>>>(c, a, b, count);
        raise_to<<<groups, 64, 0, stream>>>(c, a, b, count);
        shrink<<<groups, 64, 0, stream>>>(c, a, b, count);
        unbend<<<groups, 64, 0, stream>>>(c, a, b, count);
    }
}

extern "C" int prepare(const float *host_a, const float *host_b, int length, int chain) {
    count = length, is_chain = chain;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaMalloc(&a, 4 * count), cudaMalloc(&b, 4 * count), cudaMalloc(&c, 4 * count);
    cudaMemcpy(a, host_a, 4 * count, cudaMemcpyHostToDevice);
    cudaMemcpy(b, host_b, 4 * count, cudaMemcpyHostToDevice);
    cudaDeviceSynchronize();
    cudaGraph_t recorded;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    step();
    cudaStreamEndCapture(stream, &recorded);
    cudaGraphInstantiate(&graph, recorded, 0);
    return cudaGetLastError();
}

extern "C" int run(int steps, int as_graph) {
    for (int done = 0; done < steps; done++) {
        if (as_graph) cudaGraphLaunch(graph, stream);
        else step();
    }
    return cudaStreamSynchronize(stream);
}

// From scratch, so that neither peer passes on the other's result.
extern "C" int result(float *host, int as_graph) {
    cudaMemsetAsync(c, 0, 4 * count, stream);
    run(1, as_graph);
    return cudaMemcpy(host, c, 4 * count, cudaMemcpyDeviceToHost);
}
