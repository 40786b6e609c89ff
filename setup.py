"""Installs the .pth file that loads the repairs, and the configs. All else is in pyproject.toml."""

from setuptools import Distribution, find_packages, setup

# setuptools has no public name for this class.
InstallData: type = Distribution().get_command_class("install_data")


class InstallBesidePackages(InstallData):
    """Put data files in site-packages: the one step that wheels and editable installs share."""

    def finalize_options(self) -> None:
        self.set_undefined_options("install", ("install_lib", "install_dir"))
        super().finalize_options()


class DistributionWithData(Distribution):
    def has_data(self) -> bool:
        """An editable install asks this, and not ``has_data_files``, before it installs data."""
        return True


setup(
    packages=[*find_packages(include=["fairseq_ext*"]), "fairseq_ext.configs"],
    package_dir={"fairseq_ext.configs": "configs"},
    distclass=DistributionWithData,
    data_files=[("", ["fairseq_ext_repairs.pth"])],
    cmdclass={"install_data": InstallBesidePackages},
)
