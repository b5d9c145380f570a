// The material point step and the path tracer in CUDA C. `with_cuda_c.py` defines the constants.

#define KERNEL extern "C" __global__ void
#define HELPER static __device__ inline
#define THREE(k) _Pragma("unroll") for (int k = 0; k < 3; k++)

struct Vec {
    float at[3];
    __device__ float &operator[](int k) { return at[k]; }
};
struct Matrix {
    Vec rows[3];
    __device__ Vec &operator[](int k) { return rows[k]; }
};

HELPER Vec operator+(Vec a, Vec b) { return {a[0] + b[0], a[1] + b[1], a[2] + b[2]}; }
HELPER Vec operator-(Vec a, Vec b) { return {a[0] - b[0], a[1] - b[1], a[2] - b[2]}; }
HELPER Vec operator*(Vec a, Vec b) { return {a[0] * b[0], a[1] * b[1], a[2] * b[2]}; }
HELPER Vec operator*(Vec a, float s) { return {a[0] * s, a[1] * s, a[2] * s}; }
HELPER float dot(Vec a, Vec b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }
HELPER Vec unit(Vec a) { return a * rsqrtf(dot(a, a)); }
HELPER Vec times(Matrix m, Vec v) { return {dot(m[0], v), dot(m[1], v), dot(m[2], v)}; }

// Makes the rows orthogonal by Jacobi's rotations, and rotates `turned` with them.
HELPER void orthogonalise(Matrix &rows, Matrix &turned) {
    for (int sweep = 0, is_done = 0; sweep < 30 && !is_done; sweep++) {
        is_done = 1;
        THREE(pair) {
            int p = pair / 2, q = pair ? 2 : 1;
            float first = dot(rows[p], rows[p]), second = dot(rows[q], rows[q]);
            float between = dot(rows[p], rows[q]), half = (second - first) / 2;
            if (between * between <= 5.7e-14f * first * second) continue;
            float tangent = between / (half + copysignf(sqrtf(half * half + between * between), half));
            float cosine = rsqrtf(1 + tangent * tangent), sine = cosine * tangent;
            Vec a = rows[p], b = turned[p];
            rows[p] = a * cosine - rows[q] * sine, rows[q] = a * sine + rows[q] * cosine;
            turned[p] = b * cosine - turned[q] * sine, turned[q] = b * sine + turned[q] * cosine;
            is_done = 0;
        }
    }
}

// Calls `visit` with each of the 27 nodes round a position, its weight and its offset.
template <typename Visit> HELPER void neighbours(Vec position, int cells, Visit visit) {
    int base[3];
    Vec inside;
    Matrix w;
    THREE(k) {
        base[k] = (int)(position[k] * cells - 0.5f);
        float x = inside[k] = position[k] * cells - base[k];
        w[k] = {0.5f * (1.5f - x) * (1.5f - x), 0.75f - (x - 1) * (x - 1), 0.5f * (x - 0.5f) * (x - 0.5f)};
    }
    THREE(a) THREE(b) THREE(c) {
        int node = ((base[0] + a) * cells + base[1] + b) * cells + base[2] + c;
        visit(node, w[0][a] * w[1][b] * w[2][c], Vec{(float)a, (float)b, (float)c} - inside);
    }
}

KERNEL scatter(float *grid, const Vec *__restrict__ x, const Vec *__restrict__ v,
               const Matrix *__restrict__ c, Matrix *__restrict__ f, float *__restrict__ packing,
               int count, int cells, float dt) {
    int p = blockIdx.x * blockDim.x + threadIdx.x;
    if (p >= count) return;
    Matrix old = f[p], affine = c[p], vt, ut = {1, 0, 0, 0, 1, 0, 0, 0, 1}, strain = {}, excess = {};
    THREE(j) vt[j] = old[j] + (old[0] * affine[j][0] + old[1] * affine[j][1] + old[2] * affine[j][2]) * dt;
    orthogonalise(vt, ut);
    float volume = 1, packed = packing[p];
    THREE(k) {
        float size = sqrtf(dot(vt[k], vt[k])), elastic = fminf(fmaxf(size, LEAST), MOST);
        Vec row = vt[k] * (1 / size);
        volume *= elastic, packed *= size / elastic;
        THREE(j) {
            strain[j] = strain[j] + row * (ut[k][j] * elastic);
            excess[j] = excess[j] + row * (ut[k][j] * (elastic - 1));
        }
    }
    f[p] = strain, packing[p] = packed;
    float hardness = fminf(fmaxf(expf(HARDENING * (1 - packed)), 0.1f), 5);
    THREE(j) {
        Vec stress = times(strain, excess[j]) * (2 * SHEAR);
        stress[j] += LAME * volume * (volume - 1);
        affine[j] = affine[j] * (1.0f / cells) - stress * (4 * dt * cells * hardness);
    }
    Vec velocity = v[p];
    neighbours(x[p], cells, [&](int node, float weight, Vec offset) {
        Vec momentum = (velocity + times(affine, offset)) * weight;
        THREE(k) atomicAdd(grid + 4 * node + k, momentum[k]);
        atomicAdd(grid + 4 * node + 3, weight);
    });
}

KERNEL push(float4 *grid, int cells, float dt) {
    int node = blockIdx.x * blockDim.x + threadIdx.x;
    if (node >= cells * cells * cells) return;
    float4 old = grid[node];
    if (old.w <= 0) return;
    int place[3] = {node / cells / cells, node / cells % cells, node % cells};
    Vec velocity = Vec{old.x, old.y, old.z} * (1 / old.w) - Vec{0, 9.8f * dt, 0};
    THREE(k) if (velocity[k] < 0 ? place[k] < WALL : place[k] >= cells - WALL) velocity[k] = 0;
    grid[node] = {velocity[0], velocity[1], velocity[2], old.w};
}

KERNEL gather(const float4 *__restrict__ grid, Vec *__restrict__ x, Vec *__restrict__ v,
              Matrix *__restrict__ c, int count, int cells, float dt) {
    int p = blockIdx.x * blockDim.x + threadIdx.x;
    if (p >= count) return;
    Vec velocity = {};
    Matrix affine = {};
    neighbours(x[p], cells, [&](int node, float weight, Vec offset) {
        float4 there = grid[node];
        Vec share = Vec{there.x, there.y, there.z} * weight;
        velocity = velocity + share;
        THREE(j) affine[j] = affine[j] + offset * share[j];
    });
    THREE(j) c[p][j] = affine[j] * (4.0f * cells);
    v[p] = velocity, x[p] = x[p] + velocity * dt;
}

struct Sphere {
    Vec centre, colour;
    float radius, material;
};

HELPER float uniform(unsigned &state) {
    state = state * 747796405u + 2891336453u;
    unsigned word = ((state >> ((state >> 28) + 4)) ^ state) * 277803737u;
    return (((word >> 22) ^ word) >> 8) * (1.0f / (1 << 24));
}

HELPER float distance_to(Sphere sphere, Vec origin, Vec direction) {
    Vec offset = sphere.centre - origin;
    float middle = dot(offset, direction);
    float squared = middle * middle - dot(offset, offset) + sphere.radius * sphere.radius;
    if (squared < 0) return FAR;
    float half = sqrtf(squared), distance = middle - half > 1e-3f ? middle - half : middle + half;
    return distance > 1e-3f ? distance : FAR;
}

HELPER Vec bounced(Vec direction, Vec normal, float material, unsigned &state) {
    if (material == MATTE) {
        float z = 2 * uniform(state) - 1, angle = 6.2831853f * uniform(state), radius = sqrtf(1 - z * z);
        return normal + Vec{radius * cosf(angle), radius * sinf(angle), z} * 0.999f;
    }
    float cosine = dot(direction, normal), ratio = cosine < 0 ? 1 / 1.5f : 1.5f, edge = 1 - fabsf(cosine);
    float squared = 1 - ratio * ratio * (1 - cosine * cosine), fifth = edge * edge * edge * edge * edge;
    if (material == METAL || squared < 0 || uniform(state) < 0.04f + 0.96f * fifth)
        return direction - normal * (2 * cosine);
    return direction * ratio + normal * (copysignf(sqrtf(squared), cosine) - ratio * cosine);
}

KERNEL trace(Vec *image, const Sphere *__restrict__ spheres, int height, int width, int samples) {
    int pixel = blockIdx.x * blockDim.x + threadIdx.x, row = pixel / width, column = pixel % width;
    if (row >= height) return;
    unsigned state = pixel * 2654435761u;
    Vec total = {};
    for (int sample = 0; sample < samples; sample++) {
        float x = column + uniform(state) - width / 2.0f, y = height / 2.0f - row - uniform(state);
        Vec origin = {0, 0.3f, 2}, direction = unit({x / height, y / height - 0.1f, -1}), share = {1, 1, 1};
        for (int bounce = 0; bounce < MOST_BOUNCES; bounce++) {
            float distance = FAR, up = 0.5f + 0.5f * direction[1];
            int nearest = 0;
            for (int k = 0; k < SPHERES; k++) {
                float found = distance_to(spheres[k], origin, direction);
                if (found < distance) distance = found, nearest = k;
            }
            if (distance == FAR) {
                total = total + share * Vec{1 - 0.5f * up, 1 - 0.3f * up, 1};
                break;
            }
            Sphere hit = spheres[nearest];
            origin = origin + direction * distance;
            direction = unit(bounced(direction, (origin - hit.centre) * (1 / hit.radius), hit.material, state));
            share = share * hit.colour;
        }
    }
    image[pixel] = total * (1.0f / samples);
}
