"""router-ml inside other routers. Each module imports the package that it is named after."""
