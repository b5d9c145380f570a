// The programs in C, for both CUDA and OpenCL. Each takes its outputs, its inputs and its sizes.
// A name ends in _kernel because OpenCL has its own `dot`.

#ifdef __CUDACC__
#define KERNEL(name) extern "C" __global__ void name##_kernel
#define HELPER static __device__
#define OUT(type) type *__restrict__
#define IN(type) const type *__restrict__
#define SHARED __shared__
#define BARRIER __syncthreads()
#define ID_X (blockIdx.x * blockDim.x + threadIdx.x)
#define ID_Y (blockIdx.y * blockDim.y + threadIdx.y)
#define ID_Z (blockIdx.z * blockDim.z + threadIdx.z)
#define LOCAL_ID threadIdx.x
#define GROUP_ID blockIdx.x
#define LAUNCH_SIZE (gridDim.x * blockDim.x)
#define rsqrt rsqrtf
typedef unsigned char uchar;
#else
#define KERNEL(name) kernel void name##_kernel
#define HELPER
#define OUT(type) global type *restrict
#define IN(type) global const type *restrict
#define SHARED local
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define ID_X get_global_id(0)
#define ID_Y get_global_id(1)
#define ID_Z get_global_id(2)
#define LOCAL_ID get_local_id(0)
#define GROUP_ID get_group_id(0)
#define LAUNCH_SIZE get_global_size(0)
#endif

// A CPU is launched on the exact shape, and a guard there could stop the driver from vectorising.
#ifdef ON_CPU
#define GUARD(inside)
#else
#define GUARD(inside) if (!(inside)) return
#endif

#define GROUP_SIZE 256
#define LARGEST 3.402823466e38f

KERNEL(copy)(OUT(float) a, IN(float) b, int count) {
    int i = ID_X;
    GUARD(i < count);
    a[i] = b[i];
}

KERNEL(mul)(OUT(float) a, IN(float) b, float scalar, int count) {
    int i = ID_X;
    GUARD(i < count);
    a[i] = scalar * b[i];
}

KERNEL(add)(OUT(float) a, IN(float) b, IN(float) c, int count) {
    int i = ID_X;
    GUARD(i < count);
    a[i] = b[i] + c[i];
}

KERNEL(triad)(OUT(float) a, IN(float) b, IN(float) c, float scalar, int count) {
    int i = ID_X;
    GUARD(i < count);
    a[i] = b[i] + scalar * c[i];
}

// Leaves one sum for each group. The host adds them, outside the timing.
KERNEL(dot)(OUT(float) partial_sums, IN(float) b, IN(float) c, int count) {
    float total = 0;
#ifdef ON_CPU  // a core wants one unbroken run of memory
    int share = (count + LAUNCH_SIZE - 1) / LAUNCH_SIZE, start = ID_X * share;
    for (int i = start; i < min(start + share, count); i++) total += b[i] * c[i];
    partial_sums[ID_X] = total;
#else
    SHARED float sums[GROUP_SIZE];
    int thread = LOCAL_ID, stride = LAUNCH_SIZE;
    for (int i = ID_X; i < count; i += stride) total += b[i] * c[i];
    sums[thread] = total;
    for (int reach = GROUP_SIZE / 2; reach > 0; reach /= 2) {
        BARRIER;
        if (thread < reach) sums[thread] += sums[thread + reach];
    }
    if (thread == 0) partial_sums[GROUP_ID] = sums[0];
#endif
}

// The sizes of a stencil are those of the interior.
KERNEL(jacobi)(OUT(float) out, IN(float) grid, int height, int width) {
    int i = ID_Y, j = ID_X;
    GUARD(i < height && j < width);
    int row = width + 2, at = (i + 1) * row + j + 1;
    out[at] = 0.25f * (grid[at - row] + grid[at + row] + grid[at - 1] + grid[at + 1]);
}

KERNEL(heat)(OUT(float) out, IN(float) grid, int depth, int height, int width) {
    int i = ID_Z, j = ID_Y, k = ID_X;
    GUARD(i < depth && j < height && k < width);
    int row = width + 2, plane = (height + 2) * row, at = (i + 1) * plane + (j + 1) * row + k + 1;
    float around = grid[at - plane] + grid[at + plane] + grid[at - row] + grid[at + row];
    around += grid[at - 1] + grid[at + 1];
    out[at] = grid[at] + 0.125f * (around - 6 * grid[at]);
}

HELPER float normal(float x) { return 0.5f * (1 + erf(x * 0.70710678f)); }

KERNEL(black_scholes)(OUT(float) call, OUT(float) put, IN(float) spot, IN(float) strike,
                      IN(float) years, float rate, float volatility, int count) {
    int i = ID_X;
    GUARD(i < count);
    float spread = volatility * sqrt(years[i]);
    float drift = (rate + 0.5f * volatility * volatility) * years[i];
    float upper = (log(spot[i] / strike[i]) + drift) / spread;
    float discounted = strike[i] * exp(-rate * years[i]);
    float price = spot[i] * normal(upper) - discounted * normal(upper - spread);
    call[i] = price;
    put[i] = price - spot[i] + discounted;
}

KERNEL(mandelbrot)(OUT(int) counts, float left, float top, float spacing, int limit, int height,
                   int width) {
    int i = ID_Y, j = ID_X, count = 0;
    GUARD(i < height && j < width);
    float real = left + j * spacing, imaginary = top + i * spacing, x = 0, y = 0;
    for (; count < limit && x * x + y * y <= 4; count++) {
        float next_x = x * x - y * y + real;
        y = 2 * x * y + imaginary;
        x = next_x;
    }
    counts[i * width + j] = count;
}

KERNEL(nbody)(OUT(float) accelerations, IN(float) positions, IN(float) masses, float softening,
              int count) {
    int i = ID_X;
    GUARD(i < count);
    float x = positions[3 * i], y = positions[3 * i + 1], z = positions[3 * i + 2];
    float ax = 0, ay = 0, az = 0;
    for (int j = 0; j < count; j++) {
        float dx = positions[3 * j] - x;
        float dy = positions[3 * j + 1] - y;
        float dz = positions[3 * j + 2] - z;
        float inverse = rsqrt(dx * dx + dy * dy + dz * dz + softening);
        float pull = masses[j] * inverse * inverse * inverse;
        ax += pull * dx;
        ay += pull * dy;
        az += pull * dz;
    }
    accelerations[3 * i] = ax;
    accelerations[3 * i + 1] = ay;
    accelerations[3 * i + 2] = az;
}

KERNEL(spmv)(OUT(float) y, IN(int) starts, IN(int) columns, IN(float) values, IN(float) x,
             int rows) {
    int row = ID_X;
    GUARD(row < rows);
    float total = 0;
    for (int k = starts[row]; k < starts[row + 1]; k++) total += values[k] * x[columns[k]];
    y[row] = total;
}

KERNEL(kmeans)(OUT(int) labels, IN(float) points, IN(float) centres, int count, int centre_count,
               int dimensions) {
    int i = ID_X, nearest = 0;
    GUARD(i < count);
    float least = LARGEST;
    for (int centre = 0; centre < centre_count; centre++) {
        float total = 0;
        for (int k = 0; k < dimensions; k++) {
            float offset = points[i * dimensions + k] - centres[centre * dimensions + k];
            total += offset * offset;
        }
        if (total < least) {
            nearest = centre;
            least = total;
        }
    }
    labels[i] = nearest;
}

KERNEL(softmax)(OUT(float) out, IN(float) scores, int rows, int columns) {
    int i = ID_X;
    GUARD(i < rows);
    int start = i * columns;
    float largest = -LARGEST, total = 0;
    for (int j = 0; j < columns; j++) largest = fmax(largest, scores[start + j]);
    for (int j = 0; j < columns; j++) {
        float power = exp(scores[start + j] - largest);
        out[start + j] = power;
        total += power;
    }
    for (int j = 0; j < columns; j++) out[start + j] /= total;
}

HELPER int smoothed(int first, int middle, int last) { return first + 2 * middle + last; }

KERNEL(sobel)(OUT(uchar) edges, IN(uchar) image, int height, int width) {
    int i = ID_Y, j = ID_X;
    GUARD(i < height && j < width);
    int row = width + 2, at = (i + 1) * row + j + 1;
    int left = smoothed(image[at - row - 1], image[at - 1], image[at + row - 1]);
    int right = smoothed(image[at - row + 1], image[at + 1], image[at + row + 1]);
    int above = smoothed(image[at - row - 1], image[at - row], image[at - row + 1]);
    int below = smoothed(image[at + row - 1], image[at + row], image[at + row + 1]);
    int across = right - left, down = below - above;
    edges[at] = (uchar)fmin(sqrt((float)(across * across + down * down)), 255.0f);
}

KERNEL(lattice_boltzmann)(OUT(float) out, IN(float) populations, float omega, int height,
                          int width) {
    const int steps_x[9] = {0, 1, 0, -1, 0, 1, -1, -1, 1};
    const int steps_y[9] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
    const float weights[9] = {4.0f / 9,  1.0f / 9,  1.0f / 9,  1.0f / 9, 1.0f / 9,
                              1.0f / 36, 1.0f / 36, 1.0f / 36, 1.0f / 36};
    int y = ID_Y, x = ID_X;
    GUARD(y < height && x < width);
    float pulled[9], density = 0, u = 0, v = 0;
#pragma unroll
    for (int q = 0; q < 9; q++) {
        int from_y = (y - steps_y[q] + height) % height, from_x = (x - steps_x[q] + width) % width;
        pulled[q] = populations[(q * height + from_y) * width + from_x];
        density += pulled[q];
        u += steps_x[q] * pulled[q];
        v += steps_y[q] * pulled[q];
    }
    u /= density;
    v /= density;
#pragma unroll
    for (int q = 0; q < 9; q++) {
        float along = steps_x[q] * u + steps_y[q] * v;
        float series = 1 + 3 * along + 4.5f * along * along - 1.5f * (u * u + v * v);
        float equilibrium = weights[q] * density * series;
        out[(q * height + y) * width + x] = pulled[q] + omega * (equilibrium - pulled[q]);
    }
}
