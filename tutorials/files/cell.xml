<?xml version="1.0" encoding="UTF-8"?>
<!-- A made-up model. Insulin is packed into granules, which are released. Time is in minutes. -->
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="cell">
    <listOfCompartments>
      <compartment id="islet" size="1" constant="true"/>
    </listOfCompartments>
    <listOfSpecies>
      <species id="granules" compartment="islet" initialAmount="400" hasOnlySubstanceUnits="true"
               boundaryCondition="false" constant="false"/>
    </listOfSpecies>
    <listOfParameters>
      <parameter id="k_pack" value="5" constant="true"/>
      <parameter id="k_release" value="0.05" constant="true"/>
      <parameter id="secretion" constant="false"/>
    </listOfParameters>
    <listOfRules>
      <assignmentRule variable="secretion">
        <math xmlns="http://www.w3.org/1998/Math/MathML"><apply><times/><ci>k_release</ci><ci>granules</ci></apply></math>
      </assignmentRule>
    </listOfRules>
    <listOfReactions>
      <reaction id="packing" reversible="false">
        <listOfProducts><speciesReference species="granules" stoichiometry="1" constant="true"/></listOfProducts>
        <kineticLaw><math xmlns="http://www.w3.org/1998/Math/MathML"><ci>k_pack</ci></math></kineticLaw>
      </reaction>
      <reaction id="release" reversible="false">
        <listOfReactants><speciesReference species="granules" stoichiometry="1" constant="true"/></listOfReactants>
        <kineticLaw><math xmlns="http://www.w3.org/1998/Math/MathML"><ci>secretion</ci></math></kineticLaw>
      </reaction>
    </listOfReactions>
  </model>
</sbml>
