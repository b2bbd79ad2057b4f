"""The environment variables that ICD loaders and drivers read, for `Backend.driver_variables`."""

VARIABLES = (
    *("OCL_*", "OPENCL_*"),
    *("POCL_*", "OCLGRIND_*", "CLVK_*"),
    *("RUSTICL_*", "MESA_*", "GALLIUM_*", "LP_*"),
    *("CL_CONFIG_*", "DPCPP_CPU_*", "IGC_*", "ZE_*"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_*", "CUDA_CACHE_*", "CUDA_LAUNCH_BLOCKING"),
    *("GPU_*", "HSA_*", "AMD_*", "ROCR_*"),
)
